"""Commands that say why a step went wrong, and how each layer is doing."""

from collections.abc import Callable
from typing import Annotated

from cyclopts import Parameter

from gradrail.resources import Diagnosis

from .options import LOCAL_SERVER, JobId, Json, Server
from .terminal import say, say_diagnosis, say_json, say_table, say_verdict, tell


def explain(
    job: JobId,
    /,
    *,
    step: Annotated[
        int | None, Parameter(help="Any step since the oldest checkpoint. A worker replays it.")
    ] = None,
    json: Json = False,
    server: Server = LOCAL_SERVER,
) -> None:
    """Show the cause, layer and examples of each incident, or of one step."""
    client = server.client()
    found = client.diagnoses(job) if step is None else [client.explain(job, step, waiting=tell)]
    if json:
        say_json(found if step is None else found[0])
        return
    if step is None:
        say_verdict(client.show(job))
    if not found:
        say("It has had no incident. `--step N` takes any one step apart.")
    for diagnosis in found:
        _say_in_full(diagnosis)


def _say_in_full(diagnosis: Diagnosis) -> None:
    say("")
    say_diagnosis(diagnosis)
    if diagnosis.examples:
        rows = [[it.index, it.source, f"{it.grad_norm:.3g}"] for it in diagnosis.examples]
        say_table(["INDEX", "EXAMPLE", "GRADIENT NORM"], rows)
    if diagnosis.layers:
        rows = [[it.name, f"{it.grad_norm:.3g}", f"{it.share:.0%}"] for it in diagnosis.layers]
        say_table(["LAYER", "GRADIENT NORM", "SHARE"], rows)


def layers(
    job: JobId,
    /,
    *,
    step: Annotated[int | None, Parameter(help="Show the last sample up to this step.")] = None,
    json: Annotated[bool, Parameter(help="Print every sample as JSON.")] = False,
    server: Server = LOCAL_SERVER,
) -> None:
    """Show each layer's gradient norm, update-to-weight ratio and share of the clipped gradient."""
    client = server.client()
    samples = [it for it in client.layers(job) if step is None or it.step <= step]
    if json:
        say_json(samples)
    elif not samples:
        say("There is no sample yet. `guard.layer_stats_every` sets how often one is taken.")
    else:
        say(f"Step {samples[-1].step}")
        rows = [
            [name, f"{it.grad_norm:.3g}", f"{it.update_ratio:.2g}", f"{it.share:.1%}"]
            for name, it in samples[-1].layers.items()
        ]
        say_table(["LAYER", "GRADIENT NORM", "UPDATE / WEIGHT", "SHARE"], rows)


COMMANDS: dict[str, Callable[..., object]] = {"explain": explain, "layers": layers}
