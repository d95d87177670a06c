"""The specs of language models, classifiers and private jobs."""

import pytest

from gradrail import SpecError
from gradrail._spec import parse_spec, revise
from gradrail._spec.tuning import tuned

TEXT = {"task": "language_model", "data": {"dataset": "0"}}
IMAGES = {"task": "classifier", "data": {"dataset": "0", "kind": "images"}}
TABLE = {"task": "classifier", "data": {"dataset": "0", "kind": "table", "label": "y"}}
PRIVATE = {"privacy": {"epsilon": 3}}


@pytest.mark.parametrize(
    "document", [TEXT, TEXT | PRIVATE, TEXT | {"model": "transformer"}, IMAGES | PRIVATE, TABLE]
)
def test_a_resolved_spec_resolves_to_itself(document):
    resolved = parse_spec(document).model_dump(mode="json")
    assert parse_spec(resolved).model_dump(mode="json") == resolved


def test_a_language_model_keeps_its_schedule_and_threshold_under_other_choices():
    spec = parse_spec(TEXT | {"optimizer": "adamw", "clipping": "global_norm"})
    assert (spec.optimizer.name, spec.optimizer.beta1, spec.clipping.threshold) == ("adamw", 0.9, 1)
    schedule = parse_spec(TEXT | {"optimizer": "sgd"}).optimizer.schedule
    assert (schedule.name, schedule.warmup_steps, spec.data.holdout) == ("cosine", 100, 0.1)


def test_privacy_turns_off_what_would_be_measured_from_the_data():
    spec = parse_spec(TEXT | PRIVATE)
    assert (spec.data.tokens, spec.data.holdout, spec.clipping.method) == ("bytes", 0, "none")
    assert not [n for n in spec.metric_names() if "loss" in n or "accuracy" in n or "eval" in n]
    assert tuned(spec, {"privacy": {"clip": 0.5}}).privacy.clip == 0.5
    for patch in ({"privacy": {"epsilon": 9}}, {"privacy": None}):
        with pytest.raises(SpecError, match="cannot be changed"):
            tuned(spec, patch)


@pytest.mark.parametrize(
    ("document", "changes", "message"),
    [
        (TEXT, {"data": {"builtin": "digits"}}, "needs text, but `digits` is images"),
        (TEXT, {"data": {"label": "y"}}, "data.label: is for images or a table or points"),
        (TEXT, {"model": {"architecture": "transformer", "heads": 5}}, "5 cannot share a width"),
        (TEXT, {"seq_len": 5}, "Did you mean `model.sequence_length`"),
        (TEXT, {"critic_steps": 5}, "critic_steps: is not a field here"),
        (TEXT | PRIVATE, {"data": {"tokens": "characters"}}, "data.vocabulary: is required with"),
        (TABLE, {"data": {"label": None}}, "data.label: is required for a table"),
        (TABLE, {"model": "cnn"}, "`cnn` needs images"),
        (TABLE, PRIVATE, "data.classes: is required with `privacy`"),
        (TABLE | PRIVATE, {"data": {"classes": 2}}, "data.columns: is required with `privacy`"),
        (
            TABLE | PRIVATE,
            {"data": {"classes": 2, "columns": {"age": {"min": 0}}}},
            "data.columns.age: its range or set is required",
        ),
        (IMAGES | PRIVATE, {"data": {"classes": ["a", "a"]}}, "has 'a' 2 times"),
        (IMAGES | PRIVATE, {"data": {"kind": "points", "classes": 2}}, "data.range: is required"),
        (IMAGES | PRIVATE, {"data": {"holdout": 0.1}}, "scores on private data would leak"),
        (IMAGES | PRIVATE, {"eval": {"data": {"dataset": "0"}}}, "eval.data: is the private data"),
        (IMAGES | PRIVATE, {"targets": {"eval/accuracy": {"min": 1}}}, "is not measured"),
    ],
)
def test_a_spec_that_cannot_work_says_why(document, changes, message):
    with pytest.raises(SpecError, match=message):
        parse_spec(revise(document, changes))
