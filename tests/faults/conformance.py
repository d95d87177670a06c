"""Schemathesis against every public route, on each database.

python -m tests.faults.conformance [EXAMPLES for each route and kind of request]
"""

import io
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks
from sqlalchemy import delete

from gradrail._config import Hosting
from gradrail._requests import SampleRequest
from gradrail._spec.search import Search
from gradrail.service import datasets, tokens, views
from gradrail.service.queue import steering, submission
from gradrail.service.requests import asking
from gradrail.service.search import running
from gradrail.service.server import open_service, serving
from gradrail.service.storage.tables import RequestRow
from gradrail.service.tokens import Caller
from tests.support import searching
from tests.support.postgres import running_postgres
from tests.support.specs import tiny
from tests.support.stand_in import StandIn

CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
]


def real_things(service):
    """Jobs in several states, so that requests get further than a 404."""
    worker, jobs = StandIn(service), []
    with service.transaction() as tx:  # or they would reach their limit
        tx.session.execute(delete(RequestRow))
    for waiting in views.jobs(service, None, 10_000, state="queued").items:
        steering.cancel(service, waiting.id)
    search, _ = running.start(service, searching.SPEC, Search(trials=1))
    searching.play_all(service, worker, search)
    for ending in ("finished", "error", None):
        jobs.append(submission.submit(service, tiny(publish_as="served"))[0])
        worker.claim()
        worker.train_and_save(50)
        worker.train(5, odd=float("nan"))
        if ending:
            worker.finish() if ending == "finished" else worker.end(ending)
    steering.roll_back(service, jobs[-1])
    dataset = datasets.add(service, "a.csv", io.BytesIO(b"a,b\n1,2\n")).id
    token = tokens.create(service, None, "read").id
    return {
        "job_id": jobs,
        "group_id": [search, submission.submit_grid(service, tiny(), {"seed": [0, 1]})[0]],
        "name": ["model.keras"],
        "model": ["served"],
        "dataset_id": [dataset],
        "token": [token],
        "request_id": [asking.ask_for_samples(service, jobs[0], SampleRequest(), Caller(None))],
    }


def exercise(folder, database_url, examples):
    """Returns how many requests got each status. Any failed check raises."""
    service, statuses = open_service(Hosting(home=folder, database_url=database_url)), Counter()
    headers = {"Authorization": f"Bearer {tokens.create(service, None, 'admin').token}"}
    headers["Prefer"] = "wait=0"  # no worker here fulfils a request
    with serving(service, "127.0.0.1", 0) as url:
        for found in schemathesis.openapi.from_url(f"{url}/openapi.json").get_all_operations():
            operation, real = found.ok(), real_things(service) | {"step": [0, 1, 7]}
            if operation.path.endswith("/events"):  # the stream of any other job would not end
                real["job_id"] = [job for job in real["job_id"] if views.job(service, job).finished]
            for mode in GenerationMode:
                _try(operation, mode, real, headers, examples, statuses)
    return statuses


def _try(operation, mode, real, headers, examples, statuses):
    @settings(
        max_examples=examples,
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(operation.as_strategy(generation_mode=mode), st.integers(0, 11))
    def request(case, choice):
        if choice % 4 and case.path_parameters:
            case.path_parameters = {k: real[k][choice % len(real[k])] for k in case.path_parameters}
        if choice % 4 and "job" in (case.query or {}):
            case.query["job"] = real["job_id"]
        response = case.call(headers=headers, timeout=120)
        statuses[response.status_code] += 1
        case.validate_response(response, checks=CHECKS)

    has_input = operation.body or any(operation.iter_parameters())
    if has_input or mode == GenerationMode.POSITIVE:
        request()


if __name__ == "__main__":
    with running_postgres() as postgres:
        for name, url in (("SQLite", None), ("PostgreSQL", postgres.new_database())):
            with TemporaryDirectory() as folder:
                found = exercise(Path(folder), url, int((sys.argv[1:] or [110])[0]))
            print(f"{name}: {found.total():,} requests, by status {dict(sorted(found.items()))}")
            assert sys.argv[1:] or found.total() >= 5000
