import numpy as np
import pytest
from keras import ops, tree

from gradrail._spec.optimization import SGD, GlobalNorm, Value
from gradrail.trainer.core.layer_stats import measure_layers
from gradrail.trainer.core.update import UpdateRule, initial_state, propose_update

LAYERS = {"a": ["a/kernel", "a/bias"], "b": ["b/kernel"]}


def named(*values):
    return {
        name: ops.array([x], "float32")
        for name, x in zip([*LAYERS["a"], *LAYERS["b"]], values, strict=True)
    }


@pytest.mark.parametrize(
    ("clipping", "scale", "expected"),
    [
        (GlobalNorm(), 1, [[5, 0.5 / 13, 25 / 169], [12, 1.2 / 13, 144 / 169]]),
        (GlobalNorm(), 1e30, [[5e30, 0.5 / 13, 25 / 169], [12e30, 1.2 / 13, 144 / 169]]),
        (Value(), 1, [[5, 0.1 * 2**0.5, 2 / 3], [12, 0.1, 1 / 3]]),
    ],
)
def test_each_layer_has_its_raw_norm_its_update_ratio_and_its_clipped_share(
    clipping, scale, expected
):
    rule, gradients = UpdateRule(SGD(), clipping, {}), named(3 * scale, -4 * scale, 12 * scale)
    state = tree.map_structure(ops.array, initial_state(rule, named(6, 8, 2), {}))
    clipped = np.clip([3, -4, 12], -1, 1) if clipping == Value() else np.array([3, -4, 12]) / 13
    new = np.array([6, 8, 2]) - 0.1 * clipped
    expected = np.array(expected) / [[1, np.hypot(*new[:2]), 1], [1, new[2], 1]]
    proposal = propose_update(rule, state, gradients, ops.array(0.1), ops.array(1.0))
    np.testing.assert_allclose(measure_layers(LAYERS, SGD(), proposal), expected, 1e-4)
    assert not np.any(measure_layers(LAYERS, SGD(), proposal, is_applied=False)[:, 1])
