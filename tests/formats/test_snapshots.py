"""What earlier releases stored still opens whole, and what they promised still holds."""

import json
import re
import tarfile
from importlib.resources import files
from pathlib import Path

import httpx2
import keras
import numpy as np
import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import MetaData, create_engine, text

from gradrail import Client
from gradrail._accounting import open_ledger
from gradrail._config import Hosting
from gradrail._protocol import (
    ADAPTER_FILE,
    STATE_FILE,
    Assignment,
    Start,
    WorkerConfig,
    state_file_among,
)
from gradrail._spec import parse_spec
from gradrail._spec.uploads import uploads_of
from gradrail.service.app import create_app
from gradrail.service.server import open_service, serving
from gradrail.service.storage.database import Database
from gradrail.trainer.loop.monitor import Monitor
from gradrail.trainer.loop.runner import StepRunner
from gradrail.trainer.loop.schedule import HyperparameterSchedule
from gradrail.trainer.loop.train import train
from tests.support.specs import tiny
from tests.support.stand_in import StandIn
from tests.support.training import read_arrays

SNAPSHOTS = sorted(Path(__file__).parent.glob("*.tar.xz"))
each_snapshot = pytest.mark.parametrize(
    "home", SNAPSHOTS, indirect=True, ids=lambda path: path.name.partition(".")[0]
)


@pytest.fixture
def home(request, tmp_path):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def answers(home):
    return json.loads((home / "answers.json").read_text())


def within(now, then):
    """`now`, without the fields that were added since."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: within(now[key], then[key]) for key in now.keys() & then.keys()}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return [*map(within, now, then)]
    return now


def copy_to_postgresql(home, url):
    """At the snapshot's own revision, so that the migrations then run there."""
    source, target = create_engine(f"sqlite:///{home}/gradrail.db"), Database(url).engine
    with source.connect() as old, target.begin() as new:
        (config := Config()).set_main_option("script_location", str(files("gradrail.migrations")))
        config.attributes["connection"] = new
        command.upgrade(config, old.scalar(text("SELECT version_num FROM alembic_version")))
        (tables := MetaData()).reflect(old, only=lambda name, _: name != "alembic_version")
        for table in tables.sorted_tables:
            for row in old.execute(table.select()).mappings():
                new.execute(table.insert(), {k: v for k, v in row.items() if v is not None})
        for name in ("jobs", "datasets"):
            new.execute(text(f"SELECT setval('{name}_number_seq', max(number)) FROM {name}"))
    target.dispose()


def test_the_newest_snapshot_is_of_the_newest_revision():
    revisions = sorted(
        path.name[1:5] for path in files("gradrail.migrations.versions").glob("r*.py")
    )
    assert SNAPSHOTS[-1].name[:4] == revisions[-1], "run `python -m tests.formats.snapshot`"


@each_snapshot
def test_the_database_and_files_give_the_answers_that_they_gave(home, database_url):
    if database_url.startswith("postgresql"):
        copy_to_postgresql(home, database_url)
    service = open_service(Hosting(home=home, database_url=database_url))
    with serving(service, "127.0.0.1", 0) as url, Client(url) as client:
        with httpx2.Client(base_url=url, trust_env=False) as http:
            for path, then in answers(home).items():
                if path != "/openapi.json":
                    assert within(http.get(path).json(), then) == then, path
        paused, *finished = client.list()
        for job in finished:
            assert client.download(job, home / "out")
            assert sum(job.alerts.values()) == len(client.alerts(job))
            assert [bucket.last_step for bucket in client.chart(job, 2)] == [3, 6]
            assert next(client.logs(job)).text.startswith("Attempt 1")
        client.submit(tiny(priority=-1))
        client.resume(paused)
        assignment = StandIn(service, "gpu").claim()
        assert (assignment.job_id, assignment.start.inherited, len(assignment.tunings)) == (
            paused.id,
            True,
            1,
        )


@pytest.mark.parametrize(
    "home",
    [  # CI opens the released one and the newest
        pytest.param(it, marks=[] if "-" in it.name or it == SNAPSHOTS[-1] else pytest.mark.soak)
        for it in SNAPSHOTS
    ],
    indirect=True,
    ids=lambda path: path.name.partition(".")[0],
)
@pytest.mark.long
def test_every_architectures_checkpoint_means_the_same_model_and_one_trains_on(home):
    found = answers(home)
    datasets = {dataset["id"]: dataset for dataset in found["/datasets"]["items"]}
    for job in (
        job for path, job in found.items() if re.fullmatch(r"/jobs/\w+", path) and job["result"]
    ):
        saved = found[f"/jobs/{job['id']}/checkpoints"]["items"][-1]
        folder, spec = home / "files/jobs" / job["id"] / saved["id"], parse_spec(job["spec"])
        uploads = {file: datasets[digest] for file, digest in uploads_of(job["spec"]).items()}
        for file, dataset in uploads.items():
            (folder / file).symlink_to(home / "files/datasets" / dataset["id"])
        state_file = state_file_among(saved["files"])
        start = Start(step=6, state=saved["files"][state_file], filename=state_file)
        attempt = Assignment(
            spec=job["spec"] | {"steps": 8}, start=start, datasets=uploads, drill=False
        )
        attempt.ledger = open_ledger(spec)[1] if spec.privacy else None
        # A resume, and then a fork.
        for begin in (start, start.model_copy(update={"step": 0, "inherited": True})):
            given = attempt.model_copy(update={"start": begin})
            runner = StepRunner(given, HyperparameterSchedule(given), folder, WorkerConfig())
            Monitor(runner, folder).save(begin.step, runner.state(), healthy=True)
            assert_same_model(folder, folder / str(begin.step))
        if job["name"] == "table":
            assert [*train(attempt, folder)][-1].outcome == "finished"
            before, after = (
                read_arrays((p / STATE_FILE).read_bytes())["generator/updates"]
                for p in (folder / "6", folder / "8")
            )
            assert (before, after) == (6, 8)


def assert_same_model(*folders):
    if (folders[0] / ADAPTER_FILE).exists():
        np.testing.assert_equal(*(read_arrays((it / ADAPTER_FILE).read_bytes()) for it in folders))
        return
    old, new = (keras.saving.load_model(folder / "model.keras") for folder in folders)
    np.testing.assert_equal(new.get_weights(), old.get_weights())
    if (folders[0] / "samples.npy").exists():
        samples = (np.load(folder / "samples.npy").astype(float) for folder in folders)
        np.testing.assert_allclose(*samples, atol=1e-3)


def broken(now, then, place=""):
    """What a program written against `then` could no longer count on."""
    if isinstance(then, dict) and isinstance(now, dict):
        if "$ref" in then and then in now.get("anyOf", ()):  # others come only if asked for
            return
        if then.get("additionalProperties") is False:  # an input, whose fields may become optional
            if set(now.get("required", ())) - set(then.get("required", ())):
                yield f"{place}: a new field is required"
            optional = set(then.get("required", ())) - set(now.get("required", ()))
            then = {key: then[key] for key in then if key != "required" or not optional}
            for name in optional:
                [kind, _] = now["properties"][name]["anyOf"]
                now = {**now, "properties": {**now["properties"], name: kind}}
        for key in then.keys() - {"description", "summary", "title", "examples", "info"}:
            yield from broken(now.get(key), then[key], f"{place}/{key}")
    elif isinstance(then, list) and isinstance(now, list):
        for item in then:
            if not any(not any(broken(other, item)) for other in now):
                yield f"{place}: {item} is gone"
    elif place.endswith("/maximum") and now is not None:
        yield from [f"{place}: fell from {then} to {now}"] if now < then else ()
    elif not place.endswith("/default") and now != then:
        yield f"{place}: was {then}, and is {now}"


@each_snapshot
def test_the_api_still_has_every_route_parameter_and_field(home):
    then = answers(home)["/openapi.json"]
    now = create_app(open_service(Hosting(home=home))).openapi()
    # A task's own `eval` section is held to the schema of the shared one, which it extends.
    schemas, old = (it["components"]["schemas"] for it in (now, then))
    for name in (
        name for name in old if name.endswith("Spec") and "eval" in old[name]["properties"]
    ):
        own, earlier = (it[name]["properties"]["eval"] for it in (schemas, old))
        sections = schemas[own["$ref"].rpartition("/")[2]], old[earlier["$ref"].rpartition("/")[2]]
        assert list(broken(*sections)) == []
        own["$ref"] = earlier["$ref"]
    assert list(broken(now, then)) == []
    del now["components"]["schemas"]["Job"]["properties"]["step"]
    assert list(broken(now, then))
