"""The entry point, and the table of commands."""

import os
import sys

from cyclopts import App, CycloptsError, Group, Parameter, UnusedCliTokensError

from gradrail import GradrailError, SpecError, __version__

from . import analysing, checking, data, explaining, inspecting, local, steering, submitting, tokens
from .terminal import tell

app = App(
    name="gradrail",
    help="A training service for runs that must not die silently.",
    version=__version__,
    default_parameter=Parameter(negative=""),
    result_action="return_int_as_exit_code_else_zero",
)

_SERVICE = Group("Running the service", sort_key=1)
for _command in (local.run, checking.check, local.up):
    app.command(_command, group=_SERVICE)
# These are registered by import string, so that each is imported only when its command runs.
app.command("gradrail.service.cli:serve", help="Run the server alone.", group=_SERVICE)
app.command("gradrail.worker.cli:worker", help="Run a worker alone.", group=_SERVICE)
tokens.app.group = (_SERVICE,)
app.command(tokens.app)
app.command(tokens.whoami, group=_SERVICE)

_GROUPS = {
    "Starting jobs": submitting,
    "Following jobs": inspecting,
    "Explaining jobs": explaining,
    "Steering jobs": steering,
    "Comparing and charting": analysing,
    "Data and samples": data,
}
for _rank, (_title, _module) in enumerate(_GROUPS.items(), 2):
    _group = Group(_title, sort_key=_rank)
    for _name, _function in _module.COMMANDS.items():
        app.command(_function, name=_name, group=_group)


def main() -> None:
    try:
        sys.exit(app(exit_on_error=False))
    except CycloptsError as error:  # cyclopts has printed it
        if isinstance(error, UnusedCliTokensError) and "=" in "".join(error.unused_tokens or []):
            tell("Give each change a `--set` of its own, as in `--set steps=5 --set seed=2`.")
        sys.exit(2)
    except BrokenPipeError:  # as in `gradrail logs JOB | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except (GradrailError, OSError) as error:
        tell(f"Error: {error}", style="red")
        sys.exit(2 if isinstance(error, SpecError) or getattr(error, "status", 0) == 422 else 1)
