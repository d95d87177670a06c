"""Predicts from a spec that a job will not fit in memory, or its checkpoints in the store.

The sizes are lower bounds, so a warning is seldom wrong, and its absence promises nothing.
"""

import math

from gradrail._files import in_units

from . import Spec
from .classifier import Cnn, Perceptron
from .language_model import Lstm, Pretrained, Transformer
from .networks import Dcgan, Mlp, R3gan, Resnet
from .size import least_weights
from .tabular import AnyOrder

# These stand in for a device's memory and for the store's free space where those are not known.
LARGE_MEMORY, _LARGE_STORE = 32 * 2**30, 256 * 2**30
_SLOTS = {"adam": 2, "adamw": 2, "rmsprop": 1}


def warnings(
    spec: Spec, memory_bytes: int | None = None, store_bytes: int | None = None
) -> list[str]:
    """Returns warnings that the job will probably run out of memory or storage.

    `memory_bytes` is the most that any worker has for the job, and `store_bytes` is the file
    store's free space.
    """
    found = []
    if (needed := least_memory(spec)) > (memory_bytes or LARGE_MEMORY):
        limit = f"no worker is known to have more than {in_units(memory_bytes or 0)} for it"
        found.append(
            f"A step needs at least {in_units(needed)} of memory, and "
            f"{limit if memory_bytes else 'few devices have that'}. {memory_advice(spec, 'cpu')}"
        )
    count = min(spec.checkpoints.keep + 1, spec.steps // spec.checkpoints.every + 1)
    each = least_checkpoint(spec)
    room = _LARGE_STORE if store_bytes is None else min(store_bytes, _LARGE_STORE)
    if count * each > room:
        free = (
            "" if store_bytes is None else f", and the file store has {in_units(store_bytes)} free"
        )
        found.append(
            f"Its {count:,} checkpoints need at least {in_units(count * each)}{free}. Lower "
            "`checkpoints.keep`, or use a smaller model."
        )
    return found


def out_of_memory(
    spec: Spec, accelerator: str, needed: int | None, device_bytes: int | None = None
) -> str:
    """Returns the job's failure reason when an allocation of `needed` bytes has failed."""
    size = f"needed {in_units(needed)} at once" if needed else "needed more than it could get"
    has = f", and the worker's {accelerator.upper()} has {in_units(device_bytes or 0)}"
    advice = memory_advice(spec, accelerator)
    return f"Out of memory: the job {size}{has if device_bytes else ''}. {advice}"


def memory_advice(spec: Spec, accelerator: str) -> str:
    """Returns advice on saving memory. Micro-batches come first, as only they keep the result."""
    batches = f"Set `micro_batch_size` below the batch size of {spec.batch_size:,}"
    if spec.micro_batch_size:
        batches = f"Lower `micro_batch_size` (now {spec.micro_batch_size:,})"
    sizes = [f"`model.{f}`" for f in ("sequence_length", "width") if hasattr(spec.model, f)]
    model = f"reduce {' or '.join(sizes)}"
    if spec.custom:
        model = "use a smaller `batch_size` or network"
    if isinstance(spec.model, Pretrained):
        ways = {"`model.lora`": spec.model.lora, "`remat: true`": spec.remat}
        ways["`precision: bfloat16`"] = spec.precision == "bfloat16"
        model += "".join(f", or use {way}" for way, is_used in ways.items() if not is_used)
    more = "" if accelerator == "cpu" else ", or use more replicas"
    if more and spec.resources.sharding != "full":
        more += ", with `resources.sharding: full` if the weights are what does not fit"
    return f"{batches}, or {model}{more}."


def least_memory(spec: Spec) -> int:
    """Returns the bytes that a step needs, over all of a host's replicas.

    The weights and the optimizer's state count twice: an update is computed in full and checked
    before it replaces them.
    """
    examples = math.ceil(spec.batch_size / spec.resources.hosts)
    # A private network's examples are taken a few at a time.
    examples = 1 if spec.privacy else min(examples, spec.micro_batch_size or examples)
    activations = _activations(spec)
    if spec.remat:  # one level's are still needed at once
        activations //= getattr(spec.model, "depth", None) or 1
    value_bytes = 2 if spec.precision == "bfloat16" else 4
    hosts = spec.resources.hosts if spec.resources.sharding == "full" else 1
    return 2 * _state_bytes(spec) // hosts + examples * activations * value_bytes


def least_checkpoint(spec: Spec) -> int:
    """Returns the bytes of the training state and the exported model."""
    return _state_bytes(spec, extra_copies=1 if len(spec.networks) == 1 else 0)


def _state_bytes(spec: Spec, extra_copies: int = 0) -> int:
    slots = _SLOTS.get(spec.settings(spec.networks[0]).optimizer.name, 0)
    return 4 * least_weights(spec, spec.data.size or ()) * (1 + slots + extra_copies)


def _activations(spec: Spec) -> int:
    """Returns how many activations one example's backward pass must keep in memory."""
    pixels = math.prod(spec.data.size or (8, 8))
    match model := spec.model:
        case Lstm():  # the gates with their inputs and gradients, the cells and the outputs
            return model.sequence_length * model.width * (6 * model.depth + 6)
        case Transformer():
            attention = model.heads * model.sequence_length
            return model.depth * model.sequence_length * (8 * model.width + attention)
        case Mlp() | Perceptron() | AnyOrder():
            return model.depth * model.width
        case Dcgan() | Cnn():
            return pixels // 8 * model.width
        case Resnet():
            return pixels * model.width
        case R3gan():
            return min(pixels, 32**2) * model.blocks * 5 * model.width
    return 0
