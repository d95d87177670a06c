"""Requests to diagnose a step, with the test as the worker."""

import pytest

from gradrail import ApiError, Diagnosis
from gradrail._protocol import Claim, ReplayReport
from gradrail.service.queue import replays, steering
from gradrail.service.refusals import Conflict
from tests.support.stand_in import StandIn

FOUND = Diagnosis(step=15, network="critic", cause="unknown", message="Sound.")


@pytest.fixture
def job(submit, worker):
    job = submit(checkpoints={"keep": 2})
    worker.claim()
    worker.train_and_save(5, 5)
    worker.train(10, **{"critic/grad_norm": 3.0})
    worker.save()
    worker.train(5)
    return job


def take(service, worker, key="k"):
    return replays.claim(service, Claim(worker=worker.info, key=key))


def test_a_busy_worker_is_given_the_step_once_and_its_answer_is_kept(service, job, worker, http):
    asked = http.post(f"/jobs/{job}/diagnoses", json={"step": 15})
    assert (asked.status_code, http.get(asked.headers["Location"]).status_code) == (202, 202)
    given = take(service, worker)
    assert (given.start.step, given.replay.step, given.replay.grad_norms) == (10, 15, {"critic": 3})
    assert take(service, worker, "other") is None
    with replays.open_start(service, job, 15, "k") as file:
        assert file.read() == b"state.safetensors 1-10"
    with pytest.raises(Conflict):
        replays.open_start(service, job, 15, "other")
    replays.receive(service, job, 15, "k", ReplayReport(diagnosis=FOUND))
    for answer in (http.get(asked.headers["Location"]), http.post(asked.url, json={"step": 15})):
        assert (answer.status_code, Diagnosis(**answer.json())) == (200, FOUND)
    steering.roll_back(service, job, 10)
    assert http.get(asked.headers["Location"]).status_code == 404


@pytest.mark.parametrize("step", [0, 10, 26])
def test_a_step_with_no_checkpoint_before_it_or_not_yet_trained_is_refused(job, client, step):
    with pytest.raises(ApiError, match="can replay steps 11 to 25"):
        client.explain(job, step)


def test_the_answer_says_when_there_is_no_worker_or_the_job_is_private(
    service, job, submit, client
):
    private = submit(privacy={"epsilon": 3}, steps=2)
    with pytest.raises(ApiError, match="is private"):
        client.explain(private, 1)
    service.clock.now += 3600
    StandIn(service, revision=1, only_job="none").claim()
    with pytest.raises(ApiError, match="none is connected"):
        client.explain(job, 15)


def test_a_replay_whose_worker_is_lost_is_offered_again_but_not_for_ever(service, job, worker):
    replays.request(service, job, 15)
    taken = []
    for key in "abcd":
        taken.append(take(service, worker, key) is not None)
        service.clock.now += service.lease_seconds + 1
    assert taken == [True, True, True, False]
    with pytest.raises(Conflict, match="Its workers were lost"):
        replays.look_up(service, job, 15)


def test_each_step_is_replayed_with_its_own_backoff_even_after_a_return_to_an_earlier_attempt(
    service, submit, worker
):
    def backoffs():
        replays.request(service, job, 25)
        known = take(service, worker).replay.conditions
        return [[it.backoff for it in known if it.first_step <= n][-1] for n in (5, 15, 25)]

    job = submit(guard={"max_rollbacks": 3})
    worker.claim()
    worker.train_and_save(10)
    worker.end("diverged")
    worker.claim()
    worker.train_and_save(10, 10)
    assert backoffs() == [1, 0.5, 0.5]
    for _ in range(3):  # the second retry sets step 30 aside, and the last failure returns to it
        worker.end("diverged")
        if worker.claim():
            worker.train(6)
    assert backoffs() == [1, 0.5, 0.5]
