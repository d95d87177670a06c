"""Puts a diagnosis into words, with the advice that follows from its cause."""

import math
from typing import NamedTuple

from gradrail.resources import Diagnosis

from ..core.state import FAULTS
from .layers import Passage

# Values below this cannot overflow in one layer.
_ORDINARY = 1e4


class Facts(NamedTuple):
    step: int
    norm: float
    usual_norm: float
    odd_loss: float | None
    """The loss, if it alone was too large."""
    batch_size: int
    fault: int


def advice(diagnosis: Diagnosis) -> str:
    match diagnosis.cause:
        case "data":
            indices = sorted(example.index for example in diagnosis.examples[:20])
            return (
                f"Correct the data, or add {indices} to `data.exclude`. A lower learning rate "
                "would not help. `guard.on_bad_example: exclude` drops such examples by itself."
            )
        case "numerics":
            return "Fork the job with `precision: float32`, or have that layer compute in float32."
        case "optimization":
            return "Lower the learning rate, or give it a longer warm-up."
    return ""


def troubled_step(
    diagnosis: Diagnosis,
    facts: Facts,
    network: str,
    origin: Passage | None,
    names: str,
    sound_norm: float | None,
) -> str:
    """`names` are those of the diagnosis's examples. `sound_norm` is the norm once it is cured."""
    seen = _norm(facts, network)
    if 0 < facts.fault <= len(FAULTS):
        seen = f"At step {facts.step} the {network}'s {FAULTS[facts.fault - 1]} was not finite."
    elif facts.odd_loss is not None:
        seen = (
            f"At step {facts.step} the {network}'s loss was {facts.odd_loss:.3g}, far above usual."
        )
    match diagnosis.cause:
        case "data":
            one, count = len(diagnosis.examples) == 1, len(diagnosis.examples)
            cause = (
                f"{'One example' if one else f'{count} examples'} of the batch of "
                f"{facts.batch_size} {'causes' if one else 'cause'} it: {names}. Without "
                f"{'it' if one else 'them'} the gradient norm is {sound_norm:.3g}."
            )
        case "numerics":
            cause = f"Low precision causes it: in float32 the gradient norm is {sound_norm:.3g}."
        case "optimization":
            cause = "No few examples are to blame, so the fault is in the weights or the network."
        case _:
            cause = "A batch of one cannot show whether the example or the weights are to blame."
    return f"{seen} {cause} {_place(diagnosis, origin)} {advice(diagnosis)}".strip()


def ordinary_step(diagnosis: Diagnosis, facts: Facts, symptom: str) -> str:
    finding = {
        "none": "The step is sound.",
        "step": "In the replay that is no cause for alarm. If the run saw a larger or non-finite "
        "gradient here, it came from rounding or from the device. Run `gradrail check` on that "
        "worker.",
        "decline": "No example stands out, so the updates themselves have undone the model.",
    }[symptom]
    place = _place(diagnosis, None) if facts.norm else "No layer gets a gradient any more."
    return f"{_norm(facts, diagnosis.network)} {finding} {place} {advice(diagnosis)}".strip()


def drill(step: int) -> str:
    return f"A drill spoilt the loss of step {step} on purpose. Nothing needs to be done."


def private_step(step: int) -> str:
    return (
        f"Step {step} is private, so it cannot be replayed and no example can be named. DP-SGD "
        "limits what any example can do, which leaves the updates as the cause. Lower the learning "
        "rate or `privacy.clip`."
    )


def _norm(facts: Facts, network: str) -> str:
    return (
        f"At step {facts.step} the {network}'s gradient norm was {facts.norm:.3g}, against a "
        f"usual {facts.usual_norm:.3g}."
    )


def _place(diagnosis: Diagnosis, origin: Passage | None) -> str:
    if not origin:
        name, share = diagnosis.layers[0].name, diagnosis.layers[0].share
        if math.isfinite(share):
            return f"Layer `{name}` carries {share:.0%} of the gradient."
        return f"The gradient first stops being finite at the weights of layer `{name}`."
    layer = f"the {origin.network}'s layer `{origin.layer}`, in the {origin.direction} pass"
    if not math.isfinite(origin.before):
        return f"Values first stop being finite just before {layer}."
    if not math.isfinite(origin.after):
        hint = (
            f" Nothing that entered it was above {origin.before:.3g}, so look in it for a "
            "division, root or logarithm."
        )
        is_a_bug = origin.before < _ORDINARY and diagnosis.cause != "numerics"
        return f"Values first stop being finite in {layer}.{hint * is_a_bug}"
    return f"Values grow from {origin.before:.3g} to {origin.after:.3g} in {layer}."
