"""Which workers may load a pretrained model, and the commit that a job keeps to."""

import pytest

from gradrail._protocol import Pinned
from gradrail.errors import ApiError
from tests.support.specs import tiny_fine_tuning, tiny_language_model
from tests.support.stand_in import StandIn

COMMIT = "c0ffee" * 6 + "1234"


@pytest.fixture
def spec(tmp_path):
    (path := tmp_path / "a.jsonl").write_text("{}\n" * 20)
    return tiny_fine_tuning(model={"pretrained": "Owner/Model"}) | {"data": {"path": str(path)}}


def test_a_job_goes_only_to_a_worker_that_may_load_its_model(service, client, spec):
    job = client.submit(spec)
    assert not StandIn(service, models=["own", "owner/mode", "owner/model-2", ":uploaded"]).claim()
    assert "no worker may load owner/model" in client.show(job).reason
    with pytest.raises(ApiError, match=r"They allow: own, .*, uploads"):
        client.submit(spec)
    with pytest.raises(ApiError, match="no worker may load"):
        client.preview(spec)
    assert not StandIn(service, revision=1).claim()
    assert StandIn(service, models=["owner"]).claim().job_id == job.id
    for allowed in (["owner/model"], []):
        assert client.submit(spec).id == StandIn(service, models=allowed).claim().job_id


def test_later_attempts_and_forks_keep_the_commit_of_the_first(service, client, worker, spec):
    job = client.submit(spec)
    assert "revision" not in worker.claim().spec["model"]
    worker.report(Pinned(revision=COMMIT))
    worker.train_and_save(5)
    client.tune(job, {"steps": 30})
    worker.end("interrupted")
    assert worker.claim().spec["model"]["revision"] == COMMIT
    forks = client.fork(job), client.submit(spec | {"init_from": {"job": job.id}})
    assert [client.show(it).spec["model"]["revision"] for it in (job, *forks)] == [COMMIT] * 3
    client.fork(job, {"model.sequence_length": 32, "precision": "bfloat16"})
    with pytest.raises(ApiError, match=r"model\.lora"):
        client.fork(job, {"model.lora.rank": 2})


def test_the_first_release_s_worker_still_takes_a_plain_language_model(service, client, spec):
    plain, old = tiny_language_model() | {"data": spec["data"]}, StandIn(service, revision=1)
    client.submit(plain | {"model": {"dropout": 0.1}})
    client.submit(plain | {"model": {"tokenizer": "gpt2"}})
    job = client.submit(plain)
    assert old.claim().job_id == job.id
    assert {*old.job.spec["model"]} == {
        "architecture",
        "sequence_length",
        "width",
        "depth",
        "embedding",
    }
    assert {*old.job.spec["eval"]} == {"every", "samples", "data"}


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"pretrained": "./my model"}, r"For a folder, write \{path: FOLDER\}"),
        ({"pretrained": "a/../b"}, "is not a name on the Hugging Face hub"),
        ({"pretrained": {"folder": "a"}}, r"model\.pretrained\.folder"),
        ({"lora": {"r": 8}}, "Did you mean `rank`"),
        ({"revision": "../main"}, r"model\.revision"),
        ({"width": 8}, "It goes with `architecture: lstm`"),
    ],
)
def test_mistakes_in_the_model_are_explained(changes, words, client, spec):
    with pytest.raises(Exception, match=words):
        client.submit(spec | {"model": spec["model"] | changes})
