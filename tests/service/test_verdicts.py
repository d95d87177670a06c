"""What the server does with verdicts, slow falls, bad examples and layers' statistics."""

import pytest

from gradrail import ApiError, Diagnosis, SpecError, Verdict
from gradrail._cli.app import app
from gradrail._protocol import Block, Diagnosed, Ended, Judged
from gradrail.resources import LayerSample, LayerStats
from gradrail.service.queue import steering
from tests.support.stand_in import StandIn


def verdict(status):
    return Verdict(status=status, message=f"It is {status}.", figures={"eval/loss": float("inf")})


def checkpoint(worker, steps, status, **more):
    worker.train(steps)
    return worker.upload().model_copy(update={"verdict": verdict(status), **more})


def exit_code(*arguments):
    return app([*arguments], result_action="return_value")


@pytest.mark.parametrize(
    ("status", "published", "strictly"),
    [("good", True, 0), ("unknown", True, 0), ("doubtful", True, 1), ("ruined", False, 1)],
)
def test_only_a_ruined_job_goes_unpublished_and_strict_fails_a_doubtful_one_too(
    submit, worker, client, url, capsys, status, published, strictly
):
    job = submit(publish_as="digits")
    worker.claim()
    worker.report(Ended(outcome="finished", checkpoint=checkpoint(worker, 100, status)))
    done = client.show(job)
    assert (done.state, done.published, done.verdict) == ("succeeded", published, verdict(status))
    assert ("is not published as `digits`" in done.reason) == (not published)
    assert [*client.watch(job)][-1].data.verdict == done.verdict
    assert exit_code("watch", job, "--url", url) == 0
    assert exit_code("watch", job, "--url", url, "--strict") == strictly
    assert f"Verdict: {status}. It is {status}." in capsys.readouterr().out


@pytest.mark.parametrize(("outcome", "steps"), [("stopped_early", 30), ("finished", 80)])
def test_with_early_stopping_the_result_and_its_verdict_are_the_best_checkpoints(
    submit, worker, client, outcome, steps
):
    job = submit(early_stopping={"patience": 2}, publish_as="digits")
    worker.claim()
    worker.report(checkpoint(worker, 20, "good", score=1.0))
    worker.report(Ended(outcome=outcome, checkpoint=checkpoint(worker, steps, "ruined", score=2.0)))
    done = client.show(job)
    assert (done.state, done.result.step, done.step) == ("succeeded", 20, 20 + steps)
    assert (done.verdict.status, done.published) == ("good", True)
    assert done.reason_code == ("completed" if outcome == "finished" else outcome)


def test_strict_fails_on_a_missed_target(submit, worker, url):
    job = submit(targets={"step_ms": {"max": 1}})
    worker.claim()
    worker.finish(step_ms=2)
    assert [exit_code("watch", job, "--url", url, *flag) for flag in ([], ["--strict"])] == [0, 1]


def test_the_verdict_follows_the_latest_evaluation_and_then_the_result(
    service, submit, worker, show
):
    job = submit()
    assert show(job).verdict.status == "unknown"
    worker.claim()
    worker.report(checkpoint(worker, 10, "good"))
    worker.train(10)
    worker.report(Judged(verdict=verdict("ruined")))
    assert show(job).verdict.status == "ruined"
    steering.cancel(service, job)
    assert show(job).verdict == verdict("good")


@pytest.mark.parametrize("on_divergence", ["rollback", "fail"])
def test_a_slow_fall_goes_back_to_before_it_began(submit, worker, client, on_divergence):
    job = submit(checkpoints={"keep": 2}, guard={"on_divergence": on_divergence})
    worker.claim()
    for status in ("good", "good", "doubtful", "doubtful", "doubtful"):
        worker.report(checkpoint(worker, 10, status, sound_through=min(worker.step + 10, 25)))
    worker.report(Ended(outcome="diverged", advice="Do this.", diagnosis=50, sound_through=25))
    now, alert = client.show(job), client.alerts(job)[0]
    assert [saved.step for saved in client.checkpoints(job) if saved.healthy] == [20]
    assert (now.result.step if now.result else now.step, now.verdict.status) == (20, "good")
    assert (alert.kind, alert.diagnosis, alert.message[-7:]) == ("diverged", 50, "o this.")


def test_a_job_that_diverges_for_good_before_it_has_saved_is_ruined(submit, worker, show):
    job = submit(guard={"on_divergence": "fail"})
    worker.claim()
    worker.save()
    worker.train(5)
    worker.end("diverged")
    assert show(job).verdict.status == "ruined"


def test_a_bad_example_is_excluded_with_no_backoff_and_no_rollback_spent(submit, worker, client):
    job = submit(data={"exclude": [9]}, guard={"on_bad_example": "exclude", "max_rollbacks": 0})
    worker.claim()
    worker.train_and_save(10)
    worker.train(5)
    found = Diagnosis(step=15, network="critic", cause="data", message="<b>")
    ending = Ended(outcome="bad_examples", message="a.csv, line 4", examples=[2], diagnosis=15)
    worker.report(Diagnosed(diagnosis=found), ending)
    again, now = worker.claim(), client.show(job)
    assert (again.start.step, again.backoff, again.data_salt, now.rollbacks) == (10, 1, 0, 0)
    assert again.tunings[0].patch == {"data": {"exclude": [2, 9]}}
    [alert] = client.alerts(job)
    assert (alert.kind, "a.csv, line 4" in alert.message) == ("excluded", True)
    assert client.diagnoses(job) == [found] == [client.explain(job, alert.diagnosis)]


def test_an_exclusion_can_be_tuned_but_not_to_bring_back_what_was_never_read(submit, client):
    job = submit(data={"exclude": 9})
    assert client.tune(job, {"data": {"exclude": [9, 2, 2]}}).spec["data"]["exclude"] == [2, 9]
    with pytest.raises(ApiError, match=r"must keep \[9\]"):
        client.tune(job, {"data": {"exclude": [2]}})


@pytest.mark.parametrize(
    "changes",
    [
        {"data": {"exclude": [1]}},
        {"guard": {"skip_spikes": True}},
        {"critic": {"clipping": {"method": "zscore"}}},
    ],
)
def test_a_released_worker_gets_no_job_and_no_tuning_that_it_would_refuse(service, submit, changes):
    old = StandIn(service, revision=1)
    submit(**changes)
    plain = submit()
    given = old.claim()
    assert given.job_id == plain
    assert not {"exclude", "on_bad_example"} & {*given.spec["data"], *given.spec["guard"]}
    with pytest.raises(SpecError, match="too old"):
        steering.tune(service, plain, {"data": {"exclude": [1]}})


def test_layer_samples_are_paged_thinned_and_dropped_with_their_steps(
    service, submit, worker, client, http
):
    def sample(step):
        stats = LayerStats(grad_norm=float("inf"), update_ratio=step, share=1)
        return LayerSample(step=step, layers={"critic/a": stats})

    job = submit(guard={"layer_stats_every": 2})
    worker.claim()
    worker.train_and_save(4)
    samples = [sample(step) for step in range(6, 99, 2)]
    worker.report(Block(first_step=5, columns={"loss": [1.0] * 95}, layer_samples=samples))
    assert client.layers(job) == samples
    assert client.layers(job, after_step=96) == samples[-1:]
    thinned = http.get(f"/jobs/{job}/layers?points=5").json()["items"]
    assert [it["step"] for it in thinned] == [20, 40, 60, 80, 98]
    assert thinned[0]["layers"]["critic/a"]["grad_norm"] == "Infinity"
    steering.roll_back(service, job)
    assert client.layers(job) == []
