import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from gradrail import ApiError, Client, UnreachableError
from gradrail._spec import parse_spec
from tests.support.specs import tiny

YAML = "task: wgan\ndata: {builtin: digits}\noptimizer: {learning_rate: 1e-4}\n"
JSON = {"Content-Type": "application/json"}


def assert_problem(answer, status, *words):
    assert answer.status_code == answer.json()["status"] == status
    assert answer.headers["content-type"] == "application/problem+json"
    assert all(word in answer.json()["detail"] for word in words), answer.text


def test_yaml_is_queued_and_stored_both_as_submitted_and_resolved(http):
    for kind in ("application/yaml", "application/x-www-form-urlencoded"):
        answer = http.post("/jobs", content=YAML, headers={"Content-Type": kind})
        assert answer.status_code == 201
        job = http.get(answer.headers["Location"]).json()
        assert (job["state"], job["step"], job["attempt"], job["result"]) == ("queued", 0, 0, None)
        assert job["submitted_spec"]["optimizer"] == {"learning_rate": 0.0001}
        assert job["spec"] == parse_spec(job["submitted_spec"]).model_dump(mode="json")


def test_a_dry_run_returns_the_resolved_spec_and_queues_nothing(client):
    resolved = client.validate(tiny())["lipschitz"]
    assert resolved == {"method": "gradient_penalty", "weight": 10, "every": 1}
    assert client.list() == []


def test_one_idempotency_key_makes_one_job_even_at_once(client):
    with ThreadPoolExecutor(8) as pool:
        jobs = list(pool.map(lambda _: client.submit(tiny(), idempotency_key="k"), range(8)))
    assert {job.id for job in jobs} == {job.id for job in client.list()} == {jobs[0].id}


def test_a_bad_spec_is_refused_by_field_and_queues_nothing(http):
    for changes, words in [
        ({"stepz": 1}, ["stepz", "`steps`"]),
        ({"lipschitz": {"weight": float("nan")}}, ["lipschitz.weight", "finite"]),
        ({"steps": 10**400}, ["steps", "too large"]),
        ({"name": "\ud800"}, ["name"]),
        ({"\ud800": 1}, []),
        ({"optimizer": {"name": "\ud800"}}, ["optimizer"]),
        ({"critic": {"optimizer": {"\ud800": 1}}}, ["critic"]),
        ({"resources": {"replicas": 17}}, ["resources.replicas", "batch_size"]),
    ]:
        assert_problem(
            http.post("/jobs", content=json.dumps(tiny(**changes)), headers=JSON), 422, *words
        )
    assert_problem(http.post("/jobs", content="{", headers=JSON), 422, "Not valid JSON")
    assert_problem(http.post("/jobs", content=f"{YAML}name: !!binary /w=="), 422, "name")
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    assert_problem(
        http.post("/jobs", content=YAML.replace("\n", ""), headers=form), 422, "--data-binary"
    )
    assert_problem(http.post("/jobs", content=b"#" * 70_000), 413, "64 KiB")
    assert http.get("/jobs").json() == {"items": [], "next": None}


def test_bad_parameters_and_paths_are_problem_documents(http, submit):
    job = submit()
    assert_problem(http.get("/jobs?state=done"), 422, "state", "'done'", "queued")
    assert_problem(http.get("/jobs?name=%00"), 422, "name")
    assert_problem(http.get("/jobs?after=" + "9" * 30), 422, "after")
    assert_problem(http.get(f"/jobs/{job}/metrics?limit=10001"), 422, "limit", "10000")
    assert_problem(http.get(f"/jobs/{job}/events?after=x"), 422, "after")
    assert_problem(http.post(f"/jobs/{job}/cancel", content='{"step": 5}'), 422, "`to_step`")
    assert_problem(http.get(f"/jobs/{job}/files/model.keras"), 404, "no result")
    assert_problem(http.get("/jobs/%00"), 404, "no job")
    assert_problem(http.get("/nowhere"), 404)
    assert http.get(f"/jobs/{job}").json()["state"] == "queued"


def test_jobs_are_listed_newest_first_filtered_and_paged(client, http, submit):
    jobs = [submit(name="a' OR 1=1 --" if number % 2 else "b") for number in range(5)]
    client.cancel(jobs[0])
    assert [job.id for job in client.list(name="a' OR 1=1 --")] == [jobs[3], jobs[1]]
    assert [job.id for job in client.list(state="cancelled")] == [jobs[0]]
    first = http.get("/jobs?limit=3").json()
    rest = http.get("/jobs", params={"limit": 2, "after": first["next"]}).json()
    assert [job["id"] for job in first["items"] + rest["items"]] == jobs[::-1]
    assert rest["next"] is None


def test_a_finished_job_cannot_be_steered_but_alone_can_be_deleted(
    client, http, submit, worker, tmp_path
):
    job = submit()
    assert_problem(http.delete(f"/jobs/{job}"), 409, "Cancel it")
    assert_problem(http.post(f"/jobs/{job}/withdraw"), 409)
    worker.claim()
    worker.finish()
    for verb in ("cancel", "pause", "resume", "rollback"):
        assert_problem(http.post(f"/jobs/{job}/{verb}"), 409, "succeeded", "fork")
    assert_problem(http.patch(f"/jobs/{job}/spec", json={"steps": 500}), 409)
    assert_problem(http.get(f"/jobs/{job}/files/nothing"), 404, "It has: model.keras")
    assert http.delete(f"/jobs/{job}").status_code == 204
    assert_problem(http.get(f"/jobs/{job}"), 404)
    assert list((tmp_path / "files/jobs").iterdir()) == []


def test_workers_and_health_are_shown(client, http, submit, worker):
    job = submit()
    worker.claim()
    assert [(w.id, w.accelerator, w.job) for w in client.workers()] == [
        (worker.info.id, "cpu", job)
    ]
    assert http.get("/healthz").json() == {"status": "ok"}


def test_an_id_cannot_steer_the_client_to_another_route(client):
    for text in ("../workers", "..", "?state=queued", ""):
        with pytest.raises(ApiError) as raised:
            client.show(text)
        assert raised.value.status == 404


def test_a_server_that_is_not_there_is_named_with_the_remedy():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        client = Client(f"http://127.0.0.1:{unused.getsockname()[1]}")
        for call in (client.list, lambda: next(client.watch("abc"))):
            with pytest.raises(UnreachableError, match=f"{client.url}.*gradrail up"):
                call()


def test_openapi_describes_every_public_route_and_its_examples_are_valid(http):
    document = http.get("/openapi.json").json()
    operations = [operation for path in document["paths"].values() for operation in path.values()]
    assert all(operation["description"] for operation in operations)
    assert all(
        p["description"] for operation in operations for p in operation.get("parameters", [])
    )
    assert not [path for path in document["paths"] if path.startswith("/worker/")]
    references = set(re.findall(r'"#/components/schemas/([^"]+)"', json.dumps(document)))
    assert {"WganSpec", "Problem"} <= references <= document["components"]["schemas"].keys()
    examples = document["paths"]["/jobs"]["post"]["requestBody"]["content"]["application/yaml"][
        "examples"
    ]
    assert {http.post("/jobs", json=e["value"]).status_code for e in examples.values()} == {201}
