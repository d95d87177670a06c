import pytest

from gradrail import SpecError
from gradrail._revisions import revision_needed, without_unused_fields
from gradrail._spec import parse_spec

DIGITS = {"task": "wgan", "data": {"builtin": "digits"}}
POINTS = {"data": {"builtin": "eight_gaussians"}}
PRIVATE = {"privacy": {"epsilon": 3}}
FEATURES = {"features": "facebook/dinov2-small"}


def test_gan_is_another_name_for_wgan():
    assert parse_spec(DIGITS | {"task": "GAN"}) == parse_spec(DIGITS)


def test_the_relativistic_objective_brings_its_own_penalty_and_one_critic_update():
    spec = parse_spec(DIGITS | {"objective": "Relativistic", "lipschitz": {"weight": 2}})
    assert (spec.lipschitz.method, spec.lipschitz.weight, spec.critic_steps) == ("r1_r2", 2, 1)


def test_features_take_fewer_samples_unless_a_number_is_given():
    counts = [parse_spec(DIGITS | {"eval": FEATURES | it}).eval for it in ({}, {"samples": 90})]
    assert [it.feature_samples or it.samples for it in counts] == [500, 90]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (POINTS | {"augment": "adaptive"}, "augment: needs images"),
        (POINTS | {"eval": FEATURES}, "eval.features: needs images"),
        (POINTS | {"model": "r3gan"}, "`r3gan` needs images"),
        ({"augment": "ada"}, "augment: .*adaptive"),
        ({"model": "r3gan", "lipschitz": "spectral_norm"}, "start at 0"),
        ({"lipschitz": {"every": 4}, "guard": {"skip_spikes": True}}, "skipped as a spike"),
        ({"eval": FEATURES | {"feature_size": 100}}, "feature_size: .*multiple of 14"),
        ({"eval": {"only": True}}, "gradrail evaluate"),
        (PRIVATE | {"objective": "relativistic"}, "takes real examples"),
        (PRIVATE | {"augment": "adaptive"}, "Use `diffaugment`"),
        (PRIVATE | {"lipschitz": {"every": 2}}, "must be 1 with `privacy`"),
        (PRIVATE | {"eval": FEATURES}, "needs a public `eval.data`"),
    ],
)
def test_what_cannot_work_is_refused_by_its_cause(changes, message):
    with pytest.raises(SpecError, match=message):
        parse_spec(DIGITS | changes)


@pytest.mark.parametrize(
    "changes",
    [
        {"augment": "diffaugment"},
        {"objective": "relativistic", "lipschitz": "gradient_penalty"},
        {"lipschitz": {"every": 2}},
        {"lipschitz": "r1_r2"},
        {"lipschitz": "spectral_norm"},
        {"model": "r3gan"},
        {"eval": FEATURES},
        {"eval": {"features": {"dataset": "0"}, "samples": 50}},
    ],
)
def test_only_a_job_that_uses_a_newer_method_needs_a_newer_worker(changes):
    plain, newer = (parse_spec(DIGITS | it).model_dump(mode="json") for it in ({}, changes))
    assert (revision_needed(plain), revision_needed(newer)) == (1, 2)
    assert {*without_unused_fields(plain)["eval"]} == {"every", "samples", "data"}
