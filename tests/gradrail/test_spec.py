import math
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gradrail import SpecError
from gradrail._spec import parse_spec, revise
from gradrail._spec.documents import leaves, parse_assignments, read_document
from gradrail._spec.tuning import tuned

MINIMAL = {"task": "wgan", "data": {"builtin": "digits"}}
EXAMPLES = sorted((Path(__file__).parents[2] / "examples").rglob("*.yaml"))


def spec(*assignments):
    return parse_spec(revise(MINIMAL, parse_assignments(assignments)))


@pytest.mark.parametrize(
    ("assignment", "field", "remedy"),
    [
        ("stpes=10", "stpes", "Did you mean `steps`?"),
        ("stpes=null", "stpes", "Did you mean `steps`?"),
        ("Steps=10", "Steps", "Did you mean `steps`?"),
        ("batch-size=10", "batch-size", "Did you mean `batch_size`?"),
        ("optimizer.learning_rte=1", "optimizer.learning_rte", "Did you mean `learning_rate`?"),
        ("optimizer.lr=1", "optimizer.lr", "learning_rate"),
        ("learning_rate=1", "learning_rate", "Did you mean `optimizer.learning_rate`?"),
        ("lr=1", "lr", "Did you mean `optimizer.learning_rate`?"),
        ("epochs=1", "epochs", "Did you mean `steps`?"),
        ("clipping=1.0", "clipping", "threshold"),
        ("model={width:1}", "model.width:1", "space after the colon"),
        ("critic={clipping.threshold: 1}", "critic.clipping.threshold", "nested mappings"),
        ("model.batch_size=1", "model.batch_size", "top level"),
        (
            "optimizer.momentum=0.9",
            "optimizer.momentum",
            "`name: rmsprop` or `name: sgd`, not `adam`",
        ),
        ("lipschitz.limit=0.1", "lipschitz.limit", "`method: weight_clipping`"),
        ("optimizer.schedule.warmup=5", "optimizer.schedule.warmup", "`warmup_steps`"),
        ("critic.optimizer.beta=1", "critic.optimizer.beta", "Did you mean `beta"),
        ("critic.clipping.threshold=-1", "critic.clipping.threshold", "above 0"),
        ("generator.optimizer.name=adm", "generator.optimizer.name", "Did you mean `adam`?"),
        ("clipping.method=globalnorm", "clipping.method", "Did you mean `global_norm`?"),
        ("data.builtin=mnist", "data.builtin", "Use one of: digits, eight_gaussians"),
        ("data=digits", "data", "not a mapping"),
        ("data=null", "data", "data: {builtin: digits}"),
        ("data={builtin: digits, path: x}", "data.path", "Keep one of the two"),
        ("data.builtin=null", "data", "{path: FILE}"),
        ("data.uri=faces/", "data.uri", "Write it in full"),
        ("data.uri=gs://ours/../theirs", "data.uri", "no `..`"),
        ("data.uri=gs://ours/%2E%2e%2ftheirs", "data.uri", "no `..`"),
        ("data.uri=gs://ours/x::file:///etc", "data.uri", "Write it in full"),
        ("data.size=[1, 2, 3]", "data.size", "at most 2"),
        ("data.resize=8", "data.resize", "Did you mean `size`?"),
        ("data.crop=centre", "data.crop", "Did you mean `center`?"),
        ("data.separator=;", "data.separator", "is for a table, but `digits` is images"),
        ("data={path: t, encoding: zip}", "data.encoding", "utf-16"),
        ("data={path: t, columns: {7: nmeric}}", "data.columns.7.type", "Did you mean `numeric`?"),
        ("data={path: t, columns: {a: {typ: id}}}", "data.columns.a.typ", "Did you mean `type`?"),
        ("data={path: t, columns: {a: {type: id, min: 1}}}", "data.columns.a.min", "for numbers"),
        ("model={architecture: custom, name: ../x}", "model.name", "letters, digits"),
        (
            "model={architecture: custom, name: x, options: {file: 1e99}}",
            "model.options.file",
            "number",
        ),
        ("task=vgan", "task", "Did you mean `wgan`?"),
        ("task=null", "task", "task: wgan"),
        ("optimizer.learning_rate=.nan", "optimizer.learning_rate", "nan is not a finite number"),
        ("lipschitz.weight=.inf", "lipschitz.weight", "inf is not a finite number"),
        ("lipschitz.weight=NaN", "lipschitz.weight", "not a finite number"),
        ("optimizer.learning_rate=1e39", "optimizer.learning_rate", "at most 1e+30"),
        ("optimizer.learning_rate=0,001", "optimizer.learning_rate", "decimal point"),
        ("ema.decay=1", "ema.decay", "at most 0.9999999"),
        ("steps=0", "steps", "at least 1"),
        ("steps=true", "steps", "true is not a number"),
        ("steps=2.5", "steps", "whole number"),
        ("drill.nan_steps=[1, -2]", "drill.nan_steps.1", "at least 1"),
        ("resources.replicas=65", "resources.replicas", "`batch_size` of 64"),
        ("resources.hosts=257", "resources.hosts", "at most 256"),
        ("model={architecture: dcgan, depth: 4}", "model.depth", "at most 3"),
        ("targets={eval/recal: {min: 1}}", "targets", "Did you mean `eval/recall`?"),
        ("targets.step_ms={}", "targets.step_ms", "Give `min`, `max` or both"),
        ("targets.step_ms={min: 2, max: 1}", "targets.step_ms.min", "Swap"),
        ("targets.step_ms={mx: 2}", "targets.step_ms.mx", "Did you mean `max`?"),
        ("publish_as=a/b", "publish_as", "letters, digits"),
        ("name=a\x1b[2J", "name", "no control characters"),
    ],
)
def test_a_bad_field_is_named_with_its_remedy(assignment, field, remedy):
    with pytest.raises(SpecError) as raised:
        spec(assignment)
    [problem] = raised.value.problems
    assert problem.field == field
    assert remedy in problem.message


def test_convolutions_on_points_are_refused():
    with pytest.raises(SpecError, match=r"model\.architecture: `dcgan` needs images.*Use `mlp`"):
        spec("data.builtin=swiss_roll", "model=dcgan")


def test_every_problem_is_reported_at_once():
    with pytest.raises(SpecError) as raised:
        spec("steps=0", "sead=1", "model.width=-1")
    assert {p.field for p in raised.value.problems} == {"steps", "sead", "model.width"}


def test_names_of_choices_ignore_case_and_hyphens():
    loose = spec("task=WGAN", "data.builtin=Digits", "optimizer=RMSprop", "clipping=Global-Norm")
    assert loose == spec("optimizer.name=rmsprop", "clipping.method=global_norm")


def test_a_threshold_alone_means_global_norm():
    assert spec("clipping.threshold=2").clipping.method == "global_norm"


def test_a_recipe_fills_gaps_but_not_those_of_another_variant():
    points = spec("data.builtin=eight_gaussians", "model.depth=2")
    assert (points.lipschitz.weight, points.model.latent, points.model.depth) == (0.1, 8, 2)
    sgd = spec("data.builtin=eight_gaussians", "optimizer=sgd").optimizer
    assert sgd == spec("optimizer=sgd").optimizer


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_an_example_resolves_to_a_spec_that_resolves_to_itself(path):
    resolved = parse_spec(read_document(path))
    assert parse_spec(resolved.model_dump(mode="json")) == resolved


def test_an_override_inherits_what_it_leaves_out_and_stores_the_defaults_it_brings():
    given = spec(
        "optimizer.learning_rate=0.5", "critic.optimizer.name=sgd", "generator.optimizer.beta1=0"
    )
    assert given.settings("critic").optimizer.learning_rate == 0.5
    assert given.settings("generator").optimizer.beta2 == given.optimizer.beta2
    assert given.critic.optimizer == {"name": "sgd", "momentum": 0.0, "nesterov": False}
    assert given.generator.optimizer == {"beta1": 0.0}


def test_tuning_a_shared_field_reaches_each_network_that_does_not_override_it():
    changed = tuned(
        spec("critic.optimizer.learning_rate=0.1"), {"optimizer": {"learning_rate": 0.2}}
    )
    rates = [changed.settings(network).optimizer.learning_rate for network in changed.networks]
    assert rates == [0.1, 0.2]


@pytest.mark.parametrize(
    "assignment",
    ["batch_size=32", "optimizer.name=sgd", "clipping.method=value", "model.width=4", "model=null"],
)
def test_tuning_another_field_points_to_fork(assignment):
    with pytest.raises(SpecError, match=f"^{assignment.partition('=')[0]}.*: .*`fork`"):
        tuned(spec("model.width=8"), parse_assignments([assignment]))


@pytest.mark.parametrize("value", [1, None])
def test_tuning_a_misspelt_field_suggests_the_spelling(value):
    with pytest.raises(SpecError, match="Did you mean `threshold`"):
        tuned(spec(), {"clipping": {"treshold": value}})


def test_a_change_of_variant_keeps_only_the_fields_that_still_apply():
    resolved = spec("optimizer.learning_rate=0.5").model_dump(mode="json")
    changes = parse_assignments(["optimizer.name=sgd", "clipping.method=global_norm"])
    revised = parse_spec(revise(resolved, changes))
    assert revised.optimizer == spec("optimizer={name: sgd, learning_rate: 0.5}").optimizer
    assert revised.clipping == spec("clipping=global_norm").clipping


_PATHS = sorted({path for path, _ in leaves(spec().model_dump())} | set(spec().model_dump()))
_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["name", "method", "optimizer", "x", 3]), inner, max_size=2
        )
    ),
    max_leaves=4,
)


@given(st.sampled_from(_PATHS), _VALUES)
def test_any_value_anywhere_gives_a_finite_spec_or_a_spec_error(path, value):
    for key in reversed(path.split(".")):
        value = {key: value}
    with suppress(SpecError):
        resolved = parse_spec({**MINIMAL, **value}).model_dump()
        assert all(math.isfinite(v) for _, v in leaves(resolved) if isinstance(v, float))
