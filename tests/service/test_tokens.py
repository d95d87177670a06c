import re

import httpx2
import pytest
from fastapi.routing import iter_route_contexts
from sqlalchemy import text

from gradrail import ApiError, Client, GradrailError
from gradrail._cli.app import app
from gradrail.service import tokens
from gradrail.service.app import create_app
from gradrail.service.routes import events
from gradrail.service.server import serving
from tests.support.specs import tiny

ROLES = ("read", "write", "admin", "worker")
PUBLIC = {
    "/",
    "/static/{name:path}",
    "/healthz",
    "/schema.json",
    "/openapi.json",
    "/docs",
    "/docs/oauth2-redirect",
}


@pytest.fixture
def secrets(service):
    return {role: tokens.create(service, role, role).token for role in ROLES}


def bearing(secret, **more):
    return {"Authorization": f"Bearer {secret}", **more} if secret else more


def allowed(method, path):
    if path in PUBLIC:
        return {*ROLES, "nobody", "forged", "revoked"}
    if path.startswith("/worker/"):
        return {"worker"}
    if path.startswith("/tokens"):
        return {"admin"}
    changes_nothing = path.endswith(("/samples", "/predictions", "/exports", "{request_id}"))
    is_reading = method in ("GET", "HEAD") or changes_nothing
    return {"read", "write", "admin"} if is_reading else {"write", "admin"}


def test_every_route_lets_in_exactly_its_roles(service, secrets, http):
    callers = secrets | {
        "nobody": None,
        "forged": "gr_x",
        "revoked": tokens.create(service, "old", "admin").token,
    }
    tokens.revoke(service, "old")
    routes = [
        (m, route.path)
        for route in iter_route_contexts(create_app(service).routes)
        for m in route.methods or ()  # the files of /docs have none
    ]
    assert {path for _, path in routes} > {
        *http.get("/openapi.json").json()["paths"],
        "/worker/v1/claims",
        *PUBLIC,
    }
    for method, path in routes:
        for name, secret in callers.items():
            status = http.request(
                method, re.sub(r"{.*?}", "1", path), headers=bearing(secret)
            ).status_code
            expected = None if name in allowed(method, path) else 403 if name in ROLES else 401
            assert (status if status in (401, 403) else None) == expected, (method, path, name)


def test_a_worker_touches_only_the_job_that_it_holds(service, submit, secrets, http):
    job, other = submit(), tokens.create(service, "other", "worker").token
    claim = {"worker": {"id": "a", "name": "a", "accelerator": "cpu", "replicas": 1}, "key": "held"}
    assert (
        http.post("/worker/v1/claims", json=claim, headers=bearing(secrets["worker"])).json()[
            "job_id"
        ]
        == job
    )
    attempt = f"/worker/v1/jobs/{job}/attempts/1"
    requests = [
        ("POST", f"{attempt}/reports", {"json": {"number": 1}}),
        ("GET", f"{attempt}/start", {}),
        ("GET", f"{attempt}/datasets/dataset", {}),
        ("PUT", f"{attempt}/checkpoints/0/a?sha256=0", {}),
    ]
    for method, path, body in requests:
        for proof in ({}, {"Gradrail-Claim": "guessed"}, {"Gradrail-Claim": "held"}):
            answer = http.request(method, path, headers=bearing(secrets["worker"], **proof), **body)
            assert (answer.status_code == 403) == ("held" not in proof.values()), (path, proof)
    assert http.post("/worker/v1/claims", json=claim, headers=bearing(other)).status_code == 403
    assert http.delete("/worker/v1/workers/a", headers=bearing(other)).status_code == 403


def test_jobs_record_who_and_no_secret_is_stored_or_logged(service, secrets, url, caplog):
    caplog.set_level("INFO", "gradrail")
    writer, admin = Client(url, secrets["write"]), Client(url, f" {secrets['admin']}\n")
    job = writer.submit(tiny())
    admin.tune(job, {"steps": 7})
    writer.cancel(job)
    job = admin.cancel(job)
    found = [(action.action, action.by, action.detail) for action in job.actions]
    assert (job.submitted_by, found) == (
        "write",
        [("tune", "admin", {"steps": 7}), ("cancel", "write", {})],
    )
    with pytest.raises(ApiError) as refusal:
        admin.revoke_token(secrets["read"])
    with service.database.reading() as session:
        stored = session.execute(text("SELECT * FROM tokens")).all()
    logged = [vars(record) for record in caplog.records if record.name.startswith("gradrail")]
    assert "'by': 'write'" in str(logged)
    assert "gr_" not in str([stored, logged, admin.tokens(), refusal.value])


def test_revoking_ends_streams_and_never_opens_the_server(service, submit, url, monkeypatch):
    monkeypatch.setattr(events, "_RECHECK_SECONDS", 0.1)
    made = Client(url).create_token("only", "admin")
    stream = (client := Client(url, made.token)).watch(submit())
    next(stream)
    with pytest.raises(ApiError, match="named only already"):
        client.create_token("only")
    assert client.revoke_token("only").revoked_at
    with pytest.raises(ApiError, match="revoked"):
        next(stream)
    with pytest.raises(ApiError, match="needs a token"):
        Client(url).list()


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "attacker.example"},
        {"Host": "127.0.0.1.attacker.example:8470"},
        {"Origin": "http://attacker.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
    ],
)
def test_an_open_server_refuses_other_hosts_and_sites(service, http, url, headers):
    assert http.post("/jobs", json=tiny(), headers=headers).status_code == 403
    assert (
        http.get("/jobs", headers={"Origin": url, "Sec-Fetch-Site": "same-origin"}).json()["items"]
        == []
    )
    secret = tokens.create(service, None, "read").token
    assert http.get("/jobs", headers=bearing(secret, **headers)).status_code == 200


@pytest.mark.parametrize("host", ["0.0.0.0", ""])
def test_an_open_server_listens_only_on_loopback(service, host):
    with pytest.raises(GradrailError, match="gradrail token create"):
        serving(service, host, 0).__enter__()


def test_the_operator_needs_no_token_to_make_one(database_url, url, capsys):
    def run(*arguments):
        app(["token", *arguments, "--database-url", database_url], result_action="return_value")
        return capsys.readouterr().out.strip()

    secret = run("create", "ada", "--role", "read")
    assert Client(url, secret).list() == []
    assert run("list").splitlines()[1].split()[1:3] == ["ada", "read"]
    run("revoke", "ada")
    assert httpx2.get(f"{url}/jobs", headers=bearing(secret), trust_env=False).status_code == 401
    with pytest.raises(GradrailError, match="name"):
        run("create", "no spaces")
