"""One job of each kind of step that there is, small enough to compile quickly."""

import csv
import json

from gradrail._checks import CheckOrder

from .data import people, verses
from .specs import tiny, tiny_classifier, tiny_language_model, tiny_tabular

_CONVOLUTIONS = {"architecture": "dcgan", "width": 4}
_TEXT = {"dataset": None, "path": "verses.txt"}
_PRIVATE = {"privacy": {"epsilon": 3, "examples": 1797}}
JOBS = {
    "penalty": tiny(model=_CONVOLUTIONS),
    "bfloat16": tiny(model=_CONVOLUTIONS, precision="bfloat16"),
    "weight_clipping": tiny(lipschitz={"method": "weight_clipping", "limit": 0.2}),
    "resnet": tiny(
        model={"architecture": "resnet", "width": 4, "depth": 1},
        data={"conditional": True},
        clipping={"method": "adaptive"},
    ),
    "relativistic": tiny(objective="relativistic", augment="adaptive", lipschitz={"every": 2}),
    "table": tiny(data={"builtin": None, "path": "people.csv"}),
    "tabular": tiny_tabular(data={"dataset": None, "path": "people.csv"}),
    "lstm": tiny_language_model("lstm", data=_TEXT),
    "transformer": tiny_language_model("transformer", data=_TEXT),
    "classifier": tiny_classifier(),
    "private_classifier": tiny_classifier(**_PRIVATE),
    "private_penalty": tiny(**_PRIVATE),
}
TOO_LARGE = tiny_language_model(
    "transformer", data=_TEXT, model={"sequence_length": 256}, batch_size=65_536
)


def write_job(folder, spec):
    """The spec's file, with the data that any of `JOBS` reads beside it."""
    (folder / "verses.txt").write_text(verses(), "utf-8")
    with (folder / "people.csv").open("w", encoding="utf-8") as file:
        csv.writer(file).writerows(people())
    (path := folder / "job.json").write_text(json.dumps(spec))
    return path


def order_for(folder, spec, **more):
    """What `gradrail check` would hand to its trainer process."""
    # The conformance suite uses this module where the CLI's packages are not installed.
    from gradrail._cli.checking import resolve
    from gradrail._cli.options import load_spec

    order = CheckOrder(spec={}, folder=folder, **more)
    resolve(order, load_spec(write_job(folder, spec), None))
    return order
