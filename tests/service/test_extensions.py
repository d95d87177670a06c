import pytest

from gradrail import ApiError
from gradrail._protocol import Applied
from gradrail.service.storage.files import job_key
from tests.support.specs import tiny, tiny_classifier


def test_an_extension_goes_on_as_its_parent_would_have_and_outlives_it(client, worker):
    parent = client.submit(tiny(steps=2100))
    worker.claim()
    client.tune(parent, {"lipschitz.weight": 1})
    worker.report(Applied(number=1, step=1))
    worker.train(50)
    worker.report(worker.upload().model_copy(update={"step": 50, "score": 0.1}))
    worker.train(20)
    worker.end("diverged")
    worker.claim()
    for _ in range(10):
        worker.train(200)
    worker.finish()
    steps, chart = client.metrics(parent), client.chart(parent, 2)

    job = client.extend(parent, 100, {"optimizer.learning_rate": 0.5}, idempotency_key="k")
    assert client.extend(parent, 100, idempotency_key="k").id == job.id
    client.delete(parent)
    assert (job.extends, job.step, job.spec["steps"], job.latest) == (
        parent.id,
        2100,
        2200,
        steps[-1],
    )
    assert (client.metrics(job), client.chart(job, 2)) == (steps, chart)
    assert [(it.step, it.best) for it in client.checkpoints(job)] == [(50, True), (2100, False)]
    given = worker.claim()
    assert (given.start.step, given.start.inherited) == (2100, False)
    assert (given.backoff, given.data_salt, given.spec["steps"]) == (0.5, 1, 2100)
    assert [(it.step, it.patch) for it in given.tunings] == [
        (1, {"lipschitz": {"weight": 1}}),
        (2101, {"steps": 2200, "optimizer": {"learning_rate": 0.5}}),
    ]
    worker.train(100)
    worker.end("finished", save=True)
    streamed = [it for e in client.watch(job) if e.type == "metrics" for it in e.data.items]
    assert streamed == client.metrics(job)
    assert [it["step"] for it in streamed] == [*range(1, 2201)]
    assert client.extend(job, 1).spec["steps"] == 2201


def test_it_goes_on_from_the_last_healthy_checkpoint_and_does_not_stop_early_again(client, worker):
    parent = client.submit(tiny(early_stopping={"patience": 1}))
    worker.claim()
    worker.train(30)
    worker.step = 20
    worker.save()  # within a block
    worker.end("stopped_early")
    job = client.extend(parent, 5)
    assert [it["step"] for it in client.metrics(job, superseded=True)] == [*range(1, 21)]
    assert (job.spec["steps"], worker.claim().spec["early_stopping"]) == (25, {"patience": 10**6})


def test_a_private_job_is_extended_only_within_one_budget_for_both(client, worker):
    parent = client.submit(tiny_classifier(privacy={"epsilon": 1}, batch_size=1797))
    worker.claim()
    worker.finish(**{"privacy/epsilon": 1.0})
    with pytest.raises(ApiError, match="leaves nothing of 1"):
        client.extend(parent, 20)
    job = client.extend(parent, 10, {"privacy.epsilon": 2})
    given = worker.claim()
    assert (given.ledger.earlier[0].steps, given.ledger.allowed_steps) == (20, 10)
    assert given.spec["privacy"]["noise_multiplier"] == given.ledger.own.noise_multiplier
    assert job.epsilon_spent == pytest.approx(1, abs=0.01)


def test_what_cannot_be_extended_is_refused_with_its_cause(service, client, worker):
    def refusal(*given):
        with pytest.raises(ApiError) as raised:
            client.extend(parent, *given)
        return str(raised.value)

    parent = client.submit(tiny())
    assert "has not finished" in refusal(5)
    worker.claim()
    worker.finish()
    assert "0 is too small" in refusal(0)
    assert "over the limit" in refusal(10**9)
    assert "Use `fork`" in refusal(5, {"batch_size": 4})
    service.store.remove(job_key(parent.id, "1-100", "model.keras"))
    assert "model.keras of step 100 is missing" in refusal(5)
    parent = client.cancel(client.submit(tiny()))
    assert "no checkpoint" in refusal(5)
    assert len(client.list()) == 2
