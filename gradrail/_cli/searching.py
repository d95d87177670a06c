"""Starts a search, and shows a search or a sweep as a whole."""

import os
from pathlib import Path
from shlex import quote
from typing import Annotated, Any, Literal

from cyclopts import Parameter
from pydantic_core import to_json, to_jsonable_python
from ruamel.yaml import YAML

from gradrail import Client, Group
from gradrail._files import make_folder
from gradrail._spec.search import KINDS, Range, parse_space
from gradrail._spec.sweeps import with_settings
from gradrail._spec.uploads import with_sources
from gradrail.resources import SearchPlan, SearchProgress, Trial

from .analysing import say_comparison
from .data import upload_progress
from .options import LOCAL_SERVER, Assignments, Json, Metric, Order, Server, SpecFile, load_spec
from .terminal import STUCK, say, say_json, say_table, tell


def search(
    spec: SpecFile,
    /,
    *,
    space: Annotated[
        list[str] | None,
        Parameter(
            help="A field's range, as in `--space optimizer.learning_rate=log:1e-5,1`, or with "
            "`uniform`, `int` or `choice`. May be repeated. Left out: the task's usual ones."
        ),
    ] = None,
    trials: Annotated[int | None, Parameter(help="How many to run. Left out: 20.")] = None,
    device_hours: Annotated[float | None, Parameter(help="What they may use together.")] = None,
    parallel: Annotated[
        int | None, Parameter(help="How many run at once. Left out: one for each worker.")
    ] = None,
    metric: Metric = None,
    order: Order = None,
    at: Annotated[
        Literal["best", "last"] | None,
        Parameter(help="Which evaluation counts. Left out: the best."),
    ] = None,
    no_prune: Annotated[bool, Parameter(help="Let every trial run to its end.")] = False,
    assignments: Assignments = None,
    watch: Annotated[bool, Parameter(help="Then follow the search, as `watch` does.")] = False,
    out: Annotated[
        Path | None, Parameter(help="Then follow the search, and write the best spec to this file.")
    ] = None,
    dry_run: Annotated[bool, Parameter(help="Print the search's plan; start nothing.")] = False,
    idempotency_key: Annotated[
        str | None, Parameter(help="Starting again with the same key gives the first search.")
    ] = None,
    json: Json = False,
    server: Server = LOCAL_SERVER,
) -> int:
    """Look for a spec's best settings by trials, and print the search's id."""
    document, client = load_spec(spec, assignments), server.client()
    given: dict[str, Any] = {"space": parse_space(space or []) or None, "trials": trials}
    given |= {"device_hours": device_hours, "parallel": parallel, "metric": metric}
    given |= {"order": order, "at": at, "prune": False if no_prune else None}
    if out:
        make_folder(out.parent)  # so that a bad path fails now, not after the search
    with upload_progress() as progress:
        if dry_run:
            plan = client.validate_search(document, progress=progress, **given)
            (say_json if json else _tell_plan)(plan)
            return 0
        given |= {"idempotency_key": idempotency_key, "planned": _tell_plan}
        group = client.search(document, progress=progress, **given)
    if json:
        say_json(group)
    else:
        say(group.id)
    if not (watch or out):
        tell(f"`gradrail watch {group.id}` follows it.")
        return 0
    group = follow_group(client, group.id, json)
    if out and (best := _best_trial(group)):
        _write_spec(out, with_settings(document, best.settings))
        tell(f"Saved {out}")
    return exit_code(group)


def _write_spec(path: Path, document: dict[str, Any]) -> None:
    """A spec's paths are relative to its file, so they are rewritten for this one."""
    document.pop("search", None)
    document = with_sources(document, lambda _, it: {"path": os.path.relpath(it, path.parent)})
    if path.suffix.lower() == ".json":
        path.write_bytes(to_json(document, indent=2))
    else:
        YAML().dump(to_jsonable_python(document), path)


def follow_group(client: Client, group_id: str, as_json: bool) -> Group:
    """Shows each job as it ends, and then the group, which it returns."""
    shown, waiting = set[str](), None
    for group in client.watch_group(group_id):
        trials = {trial.job: trial for trial in group.search.trials} if group.search else {}
        for job in (job for job in group.jobs if job.finished and job.id not in shown):
            shown.add(job.id)
            settings = _as_options(job.overrides)
            if as_json:
                say_json(trials.get(job.id, job))
            elif trial := trials.get(job.id):
                score = "" if trial.value is None else f" at {trial.value:.4g}"
                say(f"Trial {trial.number} ({job.id}): {trial.outcome}{score}. {settings}")
            else:
                say(f"Job {job.id}: {job.state}. {settings}")
        stuck = (job.reason for job in group.jobs if job.reason_code in STUCK)
        if (reason := next(stuck, None)) != waiting and (waiting := reason):
            tell(f"Waiting: {reason}")
    say_group(client, group, as_json)
    return group


def exit_code(group: Group) -> int:
    return int(group.state != "finished" or not group.best)


def say_group(client: Client, group: Group, as_json: bool) -> None:
    if as_json:
        say_json(group)
    elif group.search:
        _say_search(group, group.search)
    else:
        say_comparison(client.compare(group), as_json=False)
        say(f"Sweep {group.id}: {group.state}.")


def _say_search(group: Group, found: SearchProgress) -> None:
    plan, steps = found.plan, {job.id: f"{job.step}/{job.spec['steps']}" for job in group.jobs}
    rows = [
        [
            it.number,
            it.job,
            None if it.value is None else f"{it.value:.4g}",
            *(_as_text(it.settings[field]) for field in plan.space),
            "best" if it.job and it.job == group.best else it.outcome,
            steps.get(it.job or ""),
        ]
        for it in found.trials
    ]
    say_table(["TRIAL", "ID", plan.metric, *plan.space, "OUTCOME", "STEP"], rows)
    say(
        f"Search {group.id}: {group.state}, after {len(found.ended)} of at most {plan.trials} "
        f"trials and {found.device_hours:.3g} device hours. {found.reason or ''}".strip()
    )
    if plan.privacy:
        say(plan.privacy.message, "yellow")
    if len(found.importances) > 1:
        shares = (f"{field} {share:.0%}" for field, share in found.importances.items())
        say(f"What mattered: {', '.join(shares)}.")
    if best := _best_trial(group):
        say(
            f"The best is job {best.job}, with {plan.metric} {best.value:.4g} at step {best.step}:",
            "green",
        )
        say(f"  {_as_options(best.settings)}")
        if found.advice:
            say(found.advice, "yellow")
    elif group.state != "running":
        reasons = [it.reason for it in found.trials if it.reason and it.outcome != "cancelled"]
        unsaid = "".join(
            f" The last: {it}" for it in reasons[-1:] if it not in (found.reason or "")
        )
        say(f"No trial has a score.{unsaid}", "red")


def _best_trial(group: Group) -> Trial | None:
    trials = group.search.trials if group.search and group.best else []
    return next((trial for trial in trials if trial.job == group.best), None)


def _tell_plan(plan: SearchPlan) -> None:
    best = plan.order if plan.ideal is None else f"nearest to {plan.ideal:g}"
    hours = f" in {plan.device_hours:g} device hours" if plan.device_hours else ""
    tell(f"Up to {plan.trials} trials{hours}, for the {plan.metric} that is {best}, over:")
    for field, values in plan.space.items():
        [kind] = values.keys() & KINDS
        tell(f"  {field}={kind}:{','.join(map(_as_text, Range(**values).values))}")
    if plan.privacy:
        tell(plan.privacy.message, "yellow")


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else to_json(value).decode()


def _as_options(settings: dict[str, Any]) -> str:
    return " ".join(f"--set {quote(f'{field}={_as_text(it)}')}" for field, it in settings.items())
