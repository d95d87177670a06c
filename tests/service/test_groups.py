import math

import pytest

from gradrail import ApiError
from gradrail._protocol import Applied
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


@pytest.mark.parametrize(
    ("metric", "best_first"),
    [
        ("eval/diversity", [1.1, 2, 0.1, 40]),
        ("eval/detection", [0.55, 0.3, 0.9, 0.05]),
        ("eval/critic_gap", [0.1, -0.5, 2, -3]),
    ],
)
def test_a_metric_that_is_best_near_a_value_is_ranked_by_its_distance(
    client, worker, metric, best_first
):
    group = client.sweep(tiny(), {"seed": [0, 1, 2, 3]})
    for score in sorted(best_first):
        worker.claim()
        worker.finish(**{metric: score})
    assert [it.value for it in client.compare(group, metric=metric).items] == best_first
    lowest = client.compare(group, metric=metric, order="lowest")
    assert (lowest.ideal, lowest.items[0].value) == (None, min(best_first))


def test_jobs_are_found_by_any_part_of_a_name_or_the_start_of_an_id(client, submit, http):
    wanted, _ = submit(name="Über 100% of_sales"), submit(name="1000 of sales")
    group = client.sweep(tiny(), {"seed": [0, 1], "model.width": [8]})
    for search in ("über", "0%", "SALES of_", wanted[:10].upper()):
        assert [job.id for job in client.list(search=search)] == [wanted], search
    assert [job.overrides for job in client.list(search=group.id)] == [
        {"seed": seed, "model.width": 8} for seed in (1, 0)
    ]
    assert http.get("/jobs?count=true&limit=1&search=sales").headers["X-Total-Count"] == "2"


def test_a_cancelled_job_and_its_forks_lose_the_tunings_of_superseded_steps(client, worker):
    job = client.submit(tiny())
    worker.claim()
    for number, patch in enumerate([{"lipschitz.weight": 1}, {"optimizer.learning_rate": 9}], 1):
        client.tune(job, patch)
        worker.report(Applied(number=number, step=worker.step + 1))
        worker.train_and_save(10)
    client.tune(job, {"steps": 500})
    cancelled = client.cancel(job, to_step=10)
    assert [it.patch for it in cancelled.tunings] == [{"lipschitz": {"weight": 1}}]
    fork = client.fork(job, {"optimizer.beta1": 0, "optimizer": {"beta2": 0.5}})
    assert fork.overrides == {"optimizer.beta1": 0, "optimizer.beta2": 0.5}
    for spec in (cancelled.spec, fork.spec):
        kept = spec["lipschitz"]["weight"], spec["optimizer"]["learning_rate"], spec["steps"]
        assert kept == (1, job.spec["optimizer"]["learning_rate"], 100)


@pytest.mark.parametrize(
    ("metric", "best"), [("eval/loss", 0.2), ("eval/recall", 3), ("eval/diversity", 0.9)]
)
def test_a_job_can_be_ranked_by_its_best_evaluation(client, worker, metric, best):
    job = client.submit(tiny(steps=9000, eval={"every": 150}))
    worker.claim()
    scores = {step: 0.5 if step % 300 else 2 for step in range(150, 9001, 150)}
    scores |= {1200: 0.2, 1350: math.nan, 4200: 3, 4350: 0.9}
    for score in scores.values():
        worker.train(149)
        worker.train(1, **{metric: score})
    [found], [last] = (client.compare(job, metric=metric, at=at).items for at in ("best", None))
    assert (found.value, scores[found.step], last.value, last.step) == (best, best, 2, 9000)
