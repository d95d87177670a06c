"""A GAN's other objectives, penalties, augmentations and networks, on every engine."""

from itertools import pairwise

import numpy as np
import pytest

from gradrail._spec import parse_spec
from gradrail._spec.documents import merge
from tests.support.specs import AGREEMENT, tiny, untimed
from tests.support.training import Run, assert_runs_agree

DCGAN = {"architecture": "dcgan", "width": 4, "depth": None}
JOBS = {
    "adaptive": {
        "objective": "relativistic",
        "augment": "adaptive",
        "lipschitz": {"every": 3},
        "critic_steps": 1,
    },
    "diffaugment": {"augment": "diffaugment", "model": DCGAN, "lipschitz": {"every": 3}},
    "spectral_norm": {"lipschitz": "spectral_norm", "model": DCGAN, "data": {"conditional": True}},
    "r3gan": {
        "objective": "relativistic",
        "model": {"architecture": "r3gan", "width": 16, "blocks": 1, "depth": None},
        "data": {"conditional": True},
        "critic_steps": 1,
    },
}


def spec_of(name):
    return merge(tiny(**AGREEMENT, checkpoints={"every": 5}), JOBS[name])


@pytest.mark.parametrize(
    "name",
    [
        "adaptive",
        *(pytest.param(name, marks=pytest.mark.long) for name in ("diffaugment", "spectral_norm")),
        pytest.param("r3gan", marks=[pytest.mark.soak, pytest.mark.timeout(1800)]),
    ],
)
def test_it_is_the_same_on_three_replicas_in_micro_batches_and_after_a_crash(
    name, tmp_path, monkeypatch
):
    # The critic is always ahead of this target, so that the augmentation is strong within steps.
    monkeypatch.setattr("gradrail.trainer.tasks.wgan.augmentation.TARGET_SIGN", -2)
    monkeypatch.setattr("gradrail.trainer.tasks.wgan.augmentation._IMAGES_TO_ADAPT", 1000)
    spec = spec_of(name)
    alone = Run(spec, tmp_path / "alone")
    assert {*alone.steps[-1]} - {"step"} == {*parse_spec(spec).metric_names()}
    assert not any(alone.column("skipped"))
    assert_runs_agree(Run(spec | {"micro_batch_size": 9}, tmp_path / "three", replicas=3), alone)
    resumed = Run(spec, tmp_path / "resumed", after=(alone, 5), block_seconds=0)
    assert untimed(resumed.steps) == untimed(alone.steps[5:])
    np.testing.assert_equal(resumed.state(10), alone.state(10))
    if name == "adaptive":
        assert alone.column("augment/strength") == pytest.approx(np.arange(1, 11) / 20)
        is_new = [a != b for a, b in pairwise(alone.column("penalty"))]
        assert is_new == [False, False, True] * 3
