"""Commands that run a server and a worker together, in this process."""

import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any

from cyclopts import Parameter

from gradrail import Client, Job, SpecError
from gradrail._config import (
    ANY_HARDWARE,
    DEFAULT_HOME,
    DEFAULT_HOSTING,
    DEFAULT_MEMBERSHIP,
    NO_PROVISION,
    Hardware,
    Home,
    Hosting,
    Membership,
    Provision,
)
from gradrail._files import make_folder
from gradrail._shutdown import Shutdown
from gradrail._spec import Spec, parse_spec
from gradrail._spec.needs import needs, unprovided

from . import options
from .data import upload_progress
from .logs import log_to_stderr
from .progress import exit_code, follow
from .terminal import say, say_job, tell

# This package must not import the service or the worker, so they are looked up by name when needed.
SERVER = "gradrail.service.server:hosted"
WORKER = "gradrail.worker.worker:Worker"


def run(
    spec: options.SpecFile,
    /,
    *,
    out: Annotated[
        Path | None, Parameter(help="The folder for the result. Left out: out/JOB.")
    ] = None,
    assignments: options.Assignments = None,
    home: Home = DEFAULT_HOME,
    hardware: Hardware = ANY_HARDWARE,
    provision: Provision = NO_PROVISION,
    strict: options.Strict = False,
    json: options.Json = False,
) -> int:
    """Train one job here, and save its model and samples. Exits 0 only if it succeeded.

    Ctrl-C cancels the job, and saves its newest healthy checkpoint.
    """
    log_to_stderr(logging.WARNING)
    document = options.load_spec(spec, assignments)
    parsed = parse_spec(document)
    resources, provision = parsed.resources, replace(provision, allow_code=True)
    check_provided(parsed, provision)
    if resources.hosts > 1:
        raise SpecError.at(
            "resources.hosts",
            f"`run` has one worker, and the job needs {resources.hosts}. Start them with `gradrail "
            "worker` and use `submit`, or add `--set resources.hosts=1`.",
        )
    if out:
        make_folder(out)  # so that a bad path fails now, not after training
    hardware, provision = suited_to(parsed, hardware), _cached_in(home, provision)
    with (
        resolve_name(WORKER)(hardware, resources.replicas, provision, Membership()) as worker,
        resolve_name(SERVER)(Hosting(home=home, port=0)) as (url, token),
        Client(url, token) as client,
    ):
        with upload_progress() as progress:
            job = client.submit(document, progress=progress)
        if not json:
            say(f"Job {job.id}. Other commands reach it with --url {url}")
        with _working(worker, url, token, job.id):
            job = _follow_or_cancel(client, job, json)
        if job.result:
            paths = client.download(job, out or Path("out", job.id))
            (tell if json else say)(f"Saved {', '.join(map(str, paths))}")
        if job.reason_code in ("trainer_error", "attempts_lost"):
            tell("The end of its log:")
            tell("\n".join(line.text for line in [*client.logs(job)][-20:]))
    return exit_code(job, strict=strict)


def up(
    *,
    hosting: Hosting = DEFAULT_HOSTING,
    hardware: Hardware = ANY_HARDWARE,
    replicas: options.Replicas = None,
    provision: Provision = NO_PROVISION,
    membership: Membership = DEFAULT_MEMBERSHIP,
    log_format: options.LogFormat = "text",
) -> None:
    """Run a server and one local worker, until interrupted."""
    log_to_stderr(form=log_format)
    shutdown, provision = Shutdown.on_signals(), _cached_in(hosting.home, provision)
    with (
        resolve_name(WORKER)(hardware, replicas, provision, membership) as worker,
        resolve_name(SERVER)(hosting) as (url, token),
    ):
        worker.work(url, token, shutdown)


def _cached_in(home: Path, provision: Provision) -> Provision:
    return replace(provision, cache=provision.cache or home / "cache")


def suited_to(spec: Spec, hardware: Hardware) -> Hardware:
    if spec.engine and hardware.engine not in (None, spec.engine):
        raise SpecError.at(
            "--engine", f"is {hardware.engine}, but the job needs {spec.engine}. Leave it out."
        )
    hardware = replace(hardware, engine=spec.engine or hardware.engine)
    kind = spec.resources.accelerator
    return hardware if kind == "any" else replace(hardware, accelerator=kind)


def check_provided(spec: Spec, provision: Provision) -> None:
    """Raises if the local worker lacks the job's plugin, or may not read its data or model.

    No other worker will come, so the job would wait for ever.
    """
    lack = unprovided(needs(spec), provision.networks(), provision.prefixes(), provision.models())
    if lack:
        raise SpecError([lack])


@contextmanager
def _working(worker: Any, url: str, token: str, job_id: str) -> Iterator[None]:
    shutdown = Shutdown()
    thread = threading.Thread(target=worker.work, args=(url, token, shutdown, job_id), daemon=True)
    thread.start()
    try:
        yield
    finally:
        shutdown.asked.set()
        thread.join()


def _follow_or_cancel(client: Client, job: Job, as_json: bool) -> Job:
    for number in (signal.SIGINT, signal.SIGTERM):  # a script's background jobs ignore SIGINT
        signal.signal(number, signal.default_int_handler)
    try:
        return follow(client, job, as_json)
    except KeyboardInterrupt:
        if not client.show(job).finished:
            client.cancel(job)
        job = client.wait(job)
        say_job(job, as_json)
        return job
