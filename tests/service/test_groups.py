import math

import pytest

from gradrail import ApiError
from tests.support.specs import tiny

GRID = {"lipschitz.weight": [0.1, 1], "optimizer.name": ["adam", "sgd"]}


def test_a_grid_is_queued_once_as_a_group(client):
    group = client.sweep(tiny(), GRID, idempotency_key="k")
    found = [(j.spec["lipschitz"]["weight"], j.spec["optimizer"]["name"]) for j in group.jobs]
    assert found == [(0.1, "adam"), (0.1, "sgd"), (1, "adam"), (1, "sgd")]
    assert client.validate_sweep(tiny(), GRID) == [job.spec for job in group.jobs]
    assert client.sweep(tiny(), GRID, idempotency_key="k").id == group.id
    client.submit(tiny())
    assert [job.id for job in client.list(group=group.id)] == [job.id for job in group.jobs[::-1]]
    assert len(client.list()) == 5


@pytest.mark.parametrize(
    ("grid", "cause"),
    [
        ({"steps": [5, -1]}, "with steps=-1. Nothing is queued"),
        ({"stepz": [5]}, "Did you mean `steps`"),
        ({"steps": []}, "no values"),
        ({"seed": [0, 1, 0]}, "0 twice"),
        ({"seed": range(100), "steps": range(1, 101)}, "10,000 jobs, more than the limit of 256"),
    ],
)
def test_one_bad_job_queues_none(client, grid, cause):
    with pytest.raises(ApiError, match=cause):
        client.sweep(tiny(), grid)
    assert client.list() == []


def test_jobs_are_ranked_by_the_tasks_score_or_any_metric(client, worker):
    group = client.sweep(tiny(), {"seed": [0, 1, 2, 3]})
    for score in (0.3, math.nan, 0.1):
        worker.claim()
        worker.finish(**{"eval/frechet_pixels": score, "eval/recall": score})

    def ranked(**how):
        found = client.compare(group, **how)
        assert found.fields == ["seed"]
        return [(it.settings["seed"], it.value) for it in found.items]

    assert ranked() == [(2, 0.1), (0, 0.3), (1, None), (3, None)]
    assert ranked(metric="eval/recall")[:2] == [(0, 0.3), (2, 0.1)]
    assert ranked(metric="eval/recall", order="lowest")[:2] == [(2, 0.1), (0, 0.3)]
    with pytest.raises(ApiError, match="Did you mean `eval/recall`"):
        ranked(metric="eval/recal")


def test_a_running_job_is_ranked_by_its_last_evaluation(client, worker):
    job = client.submit(tiny(eval={"every": 10}))
    worker.claim()
    worker.train(9)
    worker.train(1, **{"eval/frechet_pixels": 0.5})
    worker.train(5)
    assert client.compare(job).items[0].value == 0.5
