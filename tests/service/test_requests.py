"""Requests for samples and predictions, with the test as the worker."""

import io
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import func, select

from gradrail._protocol import RequestClaim, RequestReport
from gradrail.service import orphan_files, tokens
from gradrail.service.queue import steering, submission
from gradrail.service.refusals import Conflict
from gradrail.service.requests import answers, asking, claims
from gradrail.service.requests.rows import INLINE_BYTES, KEPT_SECONDS
from gradrail.service.storage.tables import RequestRow
from tests.support.specs import tiny_classifier
from tests.support.stand_in import StandIn
from tests.support.waiting import eventually

AT_ONCE = {"Prefer": "wait=0"}
LARGE = b"x" * (INLINE_BYTES + 1)


@pytest.fixture
def job(submit, worker):
    job = submit(publish_as="digits")
    worker.claim()
    worker.train_and_save(10)
    worker.finish()
    return job


@pytest.fixture
def classifier(service, worker):
    job, _ = submission.submit(service, tiny_classifier())
    worker.claim()
    worker.finish()
    return job


@pytest.fixture
def take(service, worker):
    return lambda key="k", by=worker: claims.claim(
        service, RequestClaim(worker_id=by.info.id, key=key)
    )


def ask(http, path, body=None, **headers):
    return http.post(path, json=body or {}, headers=AT_ONCE | headers)


def look(http, asked, **headers):
    return http.get(asked.headers["Location"], headers=AT_ONCE | headers)


def kept(service):
    with service.database.reading() as session:
        return session.scalar(select(func.count(RequestRow.id)))


def test_a_result_that_comes_in_time_is_the_answer_itself_and_is_not_kept(service, job, http, take):
    with ThreadPoolExecutor() as threads:
        answer = threads.submit(http.post, "/models/digits/samples", json={"n": 7, "seed": 3})
        given = eventually(take)
        assert (given.order["count"], given.order["seed"], given.format) == (7, 3, "npy")
        with claims.open_file(service, given.id, "k", "model.keras") as file:
            assert file.read() == b"model.keras 1-100"
        claims.store_result(service, given.id, "k", io.BytesIO(b"samples"))
    answer = answer.result()
    assert (answer.status_code, answer.content) == (200, b"samples")
    assert [answer.headers[f"Gradrail-{it}"] for it in ("Job", "Step", "Seed")] == [job, "100", "3"]
    eventually(lambda: not kept(service))


@pytest.mark.parametrize("content", [b"small", LARGE], ids=["small", "large"])
def test_a_later_result_is_at_the_location_until_it_expires(
    service, job, http, take, content, tmp_path
):
    asked = ask(http, f"/jobs/{job}/samples", {"step": 10, "format": "PNG"})
    assert (asked.status_code, look(http, asked).status_code) == (202, 202)
    claims.store_result(service, take().id, "k", io.BytesIO(content))
    service.clock.now += KEPT_SECONDS - 1
    answers.expire(service)
    answer = look(http, asked)
    assert (answer.content, answer.headers["Content-Type"]) == (content, "image/png")
    assert (answer.headers["Gradrail-Step"], look(http, asked).content) == ("10", content)
    service.clock.now += 1
    assert look(http, asked).status_code == 404
    answers.expire(service)
    assert (kept(service), [*tmp_path.glob("files/**/result-*")]) == (0, [])


def test_the_sweep_for_orphans_spares_a_result_and_deleting_the_job_does_not(
    service, job, http, take, tmp_path, monkeypatch
):
    monkeypatch.setattr("gradrail.service.context.ORPHAN_SECONDS", 0)
    asked = ask(http, f"/jobs/{job}/samples")
    claims.store_result(service, take().id, "k", io.BytesIO(LARGE))
    orphan_files.sweep(service)
    assert look(http, asked).content == LARGE
    steering.delete(service, job)
    assert (look(http, asked).status_code, [*tmp_path.glob("files/**/result-*")]) == (404, [])


def test_with_no_worker_that_can_do_it_the_answer_says_so(service, job, http):
    asked = ask(http, f"/jobs/{job}/samples")
    service.clock.now += service.lease_seconds + 1
    for answer in (look(http, asked), ask(http, f"/jobs/{job}/samples")):
        assert (answer.status_code, answer.json()["detail"][:22]) == (409, "No worker is connected")
    for unfit in ({"revision": 1}, {"trouble": "Its disk is full."}, {"only_job": "other"}):
        StandIn(service, **unfit).claim()
    assert "is well and up to date" in ask(http, f"/jobs/{job}/samples").json()["detail"]


def test_only_a_worker_that_may_run_a_jobs_code_gets_its_requests(
    service, client, http, take, worker, tmp_path
):
    (tmp_path / "own.py").write_text("...")
    job = client.submit(tiny_classifier(code={"path": str(tmp_path / "own.py")}, model="custom"))
    trusting = StandIn(service, networks=["*"])
    trusting.claim()
    trusting.finish()
    worker.claim()
    assert ask(http, f"/jobs/{job.id}/predictions", {"rows": [[1]]}).status_code == 202
    assert take() is None
    with claims.open_file(service, take(by=trusting).id, "k", "code") as file:
        assert file.read() == b"..."
    service.clock.now += service.lease_seconds + 1
    worker.claim()
    assert "--allow-code" in ask(http, f"/jobs/{job.id}/predictions", {"rows": [[1]]}).text


def test_a_large_request_does_not_hold_up_a_small_one(service, job, http, take):
    for n in (100_000, 200_000, 1, 2):
        ask(http, f"/jobs/{job}/samples", {"n": n})
        service.clock.now += 1
    first, second = take("a"), take("b")
    assert (first.order["count"], second.order["count"], take("c")) == (100_000, 1, None)
    claims.store_result(service, second.id, "b", io.BytesIO(b"1"))
    assert take("c").order["count"] == 2


def test_a_lost_workers_request_goes_to_another_with_its_seed_but_not_for_ever(
    service, job, http, take, worker
):
    asked, taken = ask(http, f"/jobs/{job}/samples"), []
    for key in "abcd":
        taken.append(take(key))
        service.clock.now += service.lease_seconds + 1
        worker.claim()
    assert len({it.order["seed"] for it in taken[:3]}) == 1
    assert taken[3] is None
    assert look(http, asked).json()["detail"] == "Its workers were lost."
    with pytest.raises(Conflict):
        claims.store_result(service, taken[0].id, "a", io.BytesIO(b"late"))


def test_a_refusal_is_a_422_and_a_withdrawn_request_stops_its_worker(service, job, http, take):
    asked = ask(http, f"/jobs/{job}/samples")
    claims.receive(
        service, take().id, "k", RequestReport(failure="No such class.", is_refusal=True)
    )
    assert (look(http, asked).status_code, look(http, asked).json()["detail"]) == (
        422,
        "No such class.",
    )
    asked, given = ask(http, f"/jobs/{job}/samples"), take()
    assert http.delete(asked.headers["Location"]).status_code == 204
    with pytest.raises(Conflict):
        claims.receive(service, given.id, "k", RequestReport())


def test_a_running_job_serves_its_newest_healthy_checkpoint(submit, worker, http, take):
    job = submit(checkpoints={"keep": 1})
    worker.claim()
    assert "has no result" in ask(http, f"/jobs/{job}/samples").text
    worker.train_and_save(10)
    worker.train(10)
    worker.save(healthy=False)
    asked = ask(http, f"/jobs/{job}/samples")
    assert take().model == f"{job}-1-10"
    asked = ask(http, f"/jobs/{job}/samples", {"n": 1000})
    worker.train_and_save(10)
    assert take("other") is None
    assert "has been dropped" in look(http, asked).text


def test_predictions_take_rows_an_upload_or_a_file(service, classifier, http, take):
    def taken(body, query=""):
        path = f"/jobs/{classifier}/predictions{query}"
        assert http.post(path, content=body, headers=AT_ONCE).status_code == 202
        if not (content := (given := take()).inline_input):
            with claims.open_file(service, given.id, "k", "dataset") as file:
                content = file.read()
        claims.store_result(service, given.id, "k", io.BytesIO())
        return content, given.order["filenames"]["dataset"], given.format

    upload = http.post("/datasets?filename=new.csv", content=b"a\n1\n").json()["id"]
    assert taken('{"rows": [{"a": 1.5}]}') == (b'[{"a":1.5}]', "rows", "csv")
    assert taken(json.dumps({"dataset": upload})) == (b"a\n1\n", "new.csv", "csv")
    assert taken(LARGE, "?filename=big.csv&format=json") == (LARGE, "big.csv", "json")


def test_a_bad_request_is_refused_by_its_cause_and_queues_nothing(service, job, classifier, http):
    samples, predictions = f"/jobs/{job}/samples", f"/jobs/{classifier}/predictions"
    for path, body, status, words in [
        (samples, {"n": 0}, 422, "n: 0 is too small"),
        (samples, {"n": 10**8}, 422, "limit of 10,000,000"),
        (samples, {"n": True}, 422, "n: "),
        (samples, {"count": 5}, 422, "count: is not a field"),
        (samples, {"format": "csv"}, 422, ".npy, .png"),
        (samples, {"prompt": "A"}, 422, "language models"),
        (samples, {"where": "a=1"}, 422, "makes none"),
        (samples, {"step": "last"}, 422, "step: 'last' is neither"),
        (samples, {"step": -1}, 422, "step: -1"),
        (samples, {"step": 11}, 404, "10, 100"),
        (samples, "n=5", 422, "not valid JSON"),
        (samples, "[" * 100_000, 422, "not valid JSON"),
        (samples, [1], 422, "an object"),
        (f"/jobs/{classifier}/samples", {}, 422, "Use `predict`"),
        (f"/jobs/{job}/predictions", {"rows": [{}]}, 422, "Use `sample`"),
        (predictions, {}, 422, "Give `rows`"),
        (predictions, {"rows": []}, 422, "rows: "),
        (predictions, {"rows": [0] * 10_001}, 422, "10000"),
        (predictions, {"rows": [0], "dataset": "0"}, 422, "not both"),
        (predictions, {"dataset": "0"}, 422, "There is no dataset"),
        (predictions, "a,b\n1,2", 422, "?filename="),
        (predictions, " " * (8 * 2**20 + 1), 413, "8 MiB"),
        (f"{predictions}?filename=a.csv", "", 422, "a.csv is empty"),
        (f"/jobs/{job}/exports", {"format": "tflite"}, 422, "savedmodel, onnx"),
        ("/models/nothing/samples", {}, 404, "Nothing is published"),
    ]:
        content = body if isinstance(body, str) else json.dumps(body)
        answer = http.post(path, content=content, headers=AT_ONCE)
        assert (answer.status_code, words in answer.json()["detail"]) == (status, True), answer.text
    assert not kept(service)


def test_a_reader_may_ask_within_its_limit_and_sees_only_its_own(
    service, job, classifier, http, monkeypatch
):
    monkeypatch.setattr(asking, "MAX_WAITING_OF_A_TOKEN", 1)
    reader, writer, admin = (
        {"Authorization": f"Bearer {tokens.create(service, role, role).token}"}
        for role in ("read", "write", "admin")
    )
    asked = ask(http, f"/jobs/{job}/samples", **reader)
    assert [look(http, asked, **it).status_code for it in (reader, writer, admin)] == [
        202,
        404,
        202,
    ]
    assert http.delete(asked.headers["Location"], headers=writer).status_code == 404
    assert [ask(http, f"/jobs/{job}/samples", **it).status_code for it in (reader, writer)] == [
        429,
        202,
    ]
    assert (
        ask(http, f"/jobs/{classifier}/predictions", {"dataset": "0"}, **reader).status_code == 403
    )
