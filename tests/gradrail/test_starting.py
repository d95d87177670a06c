"""What helps to write a spec: `init`, the schema, and `--sweep`."""

import re
from pathlib import Path

import jsonschema
import pytest

from gradrail import GradrailError, SpecError
from gradrail._cli.starting import init
from gradrail._spec import parse_spec
from gradrail._spec.documents import load_document, read_document
from gradrail._spec.schema import editor_schema
from gradrail._spec.sweeps import parse_sweeps
from tests.support.data import light_and_dark, write_folder

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").rglob("*.yaml"))


@pytest.mark.parametrize(
    ("name", "options", "task", "kind"),
    [
        ("a: b #1 é.CSV", {}, "tabular", "table"),
        ("a.csv", {"label": "a"}, "wgan", "table"),
        ("a.csv", {"task": "classifier", "label": "no: 1"}, "classifier", "table"),
        ("a.txt", {}, "language_model", "text"),
        ("pictures", {}, "wgan", "images"),
    ],
)
def test_init_writes_a_spec_whose_comments_are_its_defaults(tmp_path, name, options, task, kind):
    if name == "pictures":
        write_folder(tmp_path / name, light_and_dark())
    else:
        (tmp_path / name).write_text("a,b\n1,2\n")
    init(tmp_path / name, out=(out := tmp_path / "specs/job.yaml"), **options)
    spec = parse_spec(read_document(out))
    assert (spec.task, spec.data.kind, spec.data.label) == (task, kind, options.get("label"))
    assert (out.parent / spec.data.path).resolve() == tmp_path / name
    uncommented = re.sub(r"(?m)^( *)# (?= *\w+:( |$))", r"\1", out.read_text())
    assert uncommented.count("\nguard:\n  patience") == 1
    assert parse_spec(load_document(uncommented.encode(), is_json=False)) == spec
    with pytest.raises(GradrailError, match="exists"):
        init(out=out)


def test_the_schema_takes_every_example_and_short_form_and_no_typo():
    validator = jsonschema.Draft202012Validator(editor_schema())
    minimal = {"task": "wgan", "data": {"builtin": "digits"}}
    short = {"optimizer": "sgd", "clipping": {"threshold": 1}, "data": {"path": "a", "size": 8}}
    for document in (*map(read_document, EXAMPLES), minimal | short, minimal | {"task": "gan"}):
        validator.validate(document)
    for mistake in ({"stepz": 1}, {"steps": 0}, {"optimizer": "sdg"}, {"model": {"widht": 1}}):
        assert not validator.is_valid(minimal | mistake)


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("a=0.1,1, 1e-4", [0.1, 1, 1e-4]),
        ("a=[1, 2]", [1, 2]),
        ("a=[8,8],[4,4]", [[8, 8], [4, 4]]),
        ("a=adam,{name: sgd, momentum: 0.9}", ["adam", {"name": "sgd", "momentum": 0.9}]),
        ("name=1, no", ["1", "no"]),
    ],
)
def test_swept_values_are_yaml(text, values):
    assert [*parse_sweeps([text]).values()] == [values]


@pytest.mark.parametrize("texts", [["seed"], ["seed=1", "seed=2"], ["seed=1,,2"]])
def test_a_sweep_that_cannot_be_read_is_refused(texts):
    with pytest.raises(SpecError):
        parse_sweeps(texts)
