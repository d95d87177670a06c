import math

import numpy as np
import pytest
from keras import ops, tree

from gradrail._spec.optimization import SGD, Adam, GlobalNorm, NoClipping
from gradrail.trainer.core.privacy import add_dp_noise, clip_and_sum
from gradrail.trainer.core.state import FAULTS, SKIPPED_SPIKE, named_arrays
from gradrail.trainer.core.update import BatchGradient, UpdateRule, apply_update, initial_state


def arrays(a, b):
    return {"a": ops.array([a], "float32"), "b": ops.array([[b]], "float32")}


def values(named):
    return [float(np.ravel(named[name])[0]) for name in "ab"]


def start(rule):
    return tree.map_structure(ops.array, initial_state(rule, arrays(1, 2), arrays(0, 0)))


def test_an_update_clips_descends_constrains_and_averages():
    rule = UpdateRule(SGD(), GlobalNorm(), {}, ema_decay=0.5)
    state = start(rule)._replace(updates=ops.array(3))
    batch = BatchGradient(arrays(3, -4), {"loss": ops.array(7.0)}, arrays(8, 9))

    def at_most(params):
        return {name: ops.minimum(weight, 2.05) for name, weight in params.items()}

    state, metrics = apply_update(rule, state, batch, ops.array(0.1), ops.array(1.0), at_most)
    assert values(state.params) == pytest.approx([0.94, 2.05])
    assert values(state.ema) == pytest.approx([0.25 * 1 + 0.75 * 0.94, 0.25 * 2 + 0.75 * 2.05])
    assert (values(state.layer_state), int(state.updates)) == ([8, 9], 4)
    expected = {"loss": 7, "grad_norm": 5, "clipped": 1, "clip_threshold": 1, "fault": 0}
    assert {name: float(value) for name, value in metrics.items()} == expected


@pytest.mark.parametrize(
    ("loss", "gradient", "layer_state", "fault"),
    [
        (math.nan, math.nan, 0, "loss"),
        (0, math.inf, 0, "gradient"),
        (0, 1e30, 0, "new weights or optimizer state"),  # Adam's mean square overflows
        (0, 1, math.inf, "new weights or optimizer state"),
    ],
)
def test_an_update_that_is_not_finite_changes_nothing_and_names_why(
    loss, gradient, layer_state, fault
):
    before = start(rule := UpdateRule(Adam(), NoClipping(), {}, ema_decay=0.9))
    batch = BatchGradient(
        arrays(1, gradient), {"loss": ops.array(loss, "float32")}, arrays(1, layer_state)
    )
    after, metrics = apply_update(rule, before, batch, ops.array(0.1), ops.array(math.inf))
    assert (FAULTS[int(metrics["fault"]) - 1], float(metrics["clipped"])) == (fault, 0)
    np.testing.assert_equal(
        *({name: np.asarray(a) for name, a in named_arrays(state)} for state in (after, before))
    )


def test_dp_sgd_clips_each_example_over_all_its_tensors_and_drops_what_is_not_finite():
    gradients = {
        "a": ops.array([[3], [0.3], [math.nan], [5]], "float32"),
        "b": ops.array([[[4]], [[-0.4]], [[1]], [[5]]], "float32"),
    }
    total = clip_and_sum(gradients, ops.array([True, True, True, False]), ops.array(2.0))
    assert values(total) == pytest.approx([1.2 + 0.3, 1.6 - 0.4])
    mean = add_dp_noise(total, arrays(1, -2), ops.array(2.0), noise_multiplier=1.5, batch_size=10)
    assert values(mean) == pytest.approx([(1.5 + 3) / 10, (1.2 - 6) / 10])


def test_a_spike_is_skipped_and_stays_out_of_the_usual_norm_while_steady_growth_passes():
    state, faults = start(rule := UpdateRule(SGD(), NoClipping(), {}, skips_spikes=True)), []
    for norm in (3, 3, 31, 31, 29, 200, 3, 0.01, 0.01, 0.01, 0.01, 0.01, 9):
        before, batch = state, BatchGradient(arrays(norm, 0), {}, arrays(0, 0))
        state, metrics = apply_update(rule, state, batch, ops.array(0.1), ops.array(math.inf))
        faults.append(int(metrics["fault"]))
        assert (values(state.params) == values(before.params)) == bool(faults[-1])
    assert faults == [0, 0, SKIPPED_SPIKE, SKIPPED_SPIKE, *[0] * 9]
