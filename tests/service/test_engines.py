"""Jobs go to workers by their engines."""

import pytest

from gradrail import ApiError, SpecError
from gradrail._protocol import Claim, RequestClaim
from gradrail.service.queue import replays
from gradrail.service.requests import claims
from tests.support.stand_in import StandIn

JAX, SHARDED = {"engine": "jax"}, {"sharding": "full"}


@pytest.fixture
def jax(service):
    return StandIn(service, engine="jax")


def test_a_job_waits_for_its_engine_and_says_so(submit, show, worker, jax):
    named, sharded, uncompiled = submit(resources=JAX), submit(resources=SHARDED), submit(xla=False)
    assert worker.claim().job_id == uncompiled
    for job in (named, sharded):
        assert (show(job).engine, show(job).reason_code) == ("jax", "no_matching_worker")
        assert "`gradrail worker --engine jax`" in show(job).reason
    assert jax.claim().job_id == named
    assert show(sharded).reason_code == "workers_busy"


def test_a_job_keeps_the_engine_of_its_first_checkpoint_and_its_fork_need_not(
    service, client, submit, show, worker, jax
):
    job = submit()
    assert show(job).engine is None
    worker.claim()
    worker.end("unwell")
    assert jax.claim().job_id == job
    jax.train_and_save(10)
    jax.end("stopped")
    service.clock.now += service.lease_seconds + 1
    assert worker.claim() is None
    assert "engine jax, on which it began" in show(job).reason
    fork = client.fork(job).id
    assert worker.claim().job_id == fork
    assert (show(job).engine, show(fork).engine) == ("jax", "tensorflow")


def test_a_released_worker_takes_what_it_can_and_is_told_of_the_rest(service, submit, show):
    old = StandIn(service, revision=1)
    newer, plain = submit(remat=True), submit()
    spec = old.claim().spec
    assert (old.job.job_id, "remat" in spec) == (plain, False)
    assert spec["resources"].keys() == {"accelerator", "replicas", "hosts"}
    assert "Upgrade them" in show(newer).reason


def test_a_gang_has_one_engine_and_a_tpu_gang_has_jax(service, submit, show):
    def host(number, engine, accelerator="cpu"):
        return StandIn(service, accelerator, engine=engine, address=f"127.0.0.1:{number}")

    job = submit(resources={"hosts": 2})
    assert [it.claim() for it in (host(1, "tensorflow"), host(2, "jax"))] == [None, None]
    assert show(job).reason_code == "too_few_workers"
    assert [host(number, "jax", "tpu").claim() for number in (5, 6)] == [None, None]
    service.clock.now += service.lease_seconds + 1
    pod = submit(resources={"hosts": 2, "accelerator": "tpu"}, priority=1)
    assert host(3, "jax", "tpu").claim() is None
    assert host(4, "jax", "tpu").claim().job_id == pod


@pytest.mark.parametrize(
    ("changes", "field"),
    [
        ({"resources": {"engine": "tensorflow", **SHARDED}}, "resources.sharding"),
        ({"resources": {"engine": "tensorflow", "accelerator": "tpu", "hosts": 2}}, "hosts"),
        ({"resources": SHARDED, "xla": False}, "xla"),
        ({"resources": {"engine": "torch"}}, "resources.engine"),
    ],
)
def test_what_an_engine_cannot_do_is_refused(submit, changes, field):
    with pytest.raises(SpecError, match=field):
        submit(**changes)


def test_a_job_that_began_on_tensorflow_cannot_be_tuned_onto_a_pod(service, client, submit):
    job, worker = submit(resources={"accelerator": "tpu"}), StandIn(service, "tpu")
    worker.claim()
    worker.train_and_save(5)
    worker.end("stopped")
    with pytest.raises(ApiError, match="on which this job began"):
        client.tune(job, {"resources": {"hosts": 2}})


def test_a_replay_goes_to_the_jobs_engine_and_an_export_to_tensorflow(
    service, http, submit, worker, jax
):
    job = submit()
    jax.claim()
    jax.save()
    jax.finish()
    worker.claim()
    replays.request(service, job, 3)
    taken = [replays.claim(service, Claim(worker=it.info, key="k")) for it in (worker, jax)]
    assert [bool(it) for it in taken] == [False, True]

    http.post(f"/jobs/{job}/exports", json={"format": "onnx"}, headers={"Prefer": "wait=0"})
    asking = (RequestClaim(worker_id=it.info.id, key="k") for it in (jax, worker))
    assert [it and it.engine for it in (claims.claim(service, it) for it in asking)] == [
        None,
        "tensorflow",
    ]


def test_a_job_that_has_not_begun_needs_only_what_its_spec_now_does(client, submit):
    job = submit(resources={"accelerator": "tpu"})
    assert [client.tune(job, {"resources": {"hosts": n}}).engine for n in (2, 1)] == ["jax", None]


def test_a_fork_of_a_users_model_stays_on_its_parents_engine(service, client, submit, show):
    workers = [StandIn(service, engine=it, networks=["mine"]) for it in ("jax", "tensorflow")]
    job = submit(model={"architecture": "custom", "name": "mine", "width": None, "depth": None})
    workers[0].claim()
    workers[0].finish()
    fork = client.fork(job).id
    assert workers[1].claim() is None
    workers[0].claim()
    workers[0].end("unwell")
    assert show(fork).engine == "jax"
    assert client.fork(job, {"resources": {"engine": "tensorflow"}}).engine == "tensorflow"
