"""The process behind `gradrail sample`: a `SampleOrder` on standard input, a file as its result.

A refusal is printed on standard output, with the exit status 2.
"""

import sys
from contextlib import redirect_stdout

import keras
import numpy as np

from gradrail._protocol import ENCODING_FILE, MODEL_FILE, SampleOrder
from gradrail._spec.base import suggest
from gradrail.errors import GradrailError

from ..data.encoding import Array, Encoding
from ..errors import InputError
from ..networks.custom import load_plugin
from .files import ENCODING, check_file, write_samples
from .sampler import Sampler


def fulfil(order: SampleOrder) -> None:
    encoding = ENCODING.validate_json((order.folder / ENCODING_FILE).read_bytes())
    check_file(order.out, encoding, order.count)
    labels = None if order.label is None else _class_named(order.label, encoding)
    sampler = Sampler(_load_model(order), encoding)
    write_samples(order.out, sampler, order.count, order.seed, labels)


def _load_model(order: SampleOrder) -> keras.Model:
    path = order.folder / MODEL_FILE
    try:
        return keras.saving.load_model(path, compile=False)
    except (TypeError, ValueError):
        if not order.network:
            raise
    plugin = load_plugin(order.network, order.plugins)  # it has layers that Keras does not know
    own = {name: value for name, value in vars(plugin).items() if callable(value)}
    return keras.saving.load_model(path, custom_objects=own, compile=False)


def _class_named(label: str, encoding: Encoding) -> Array:
    names = list(encoding.classes)
    if not names:
        raise InputError("This job knows no classes. Train one with `data.conditional: true`.")
    alike = [name for name in names if name.casefold() == label.strip().casefold()]
    if label not in names and len(alike) != 1:
        raise InputError(f"This job has no class {label!r:.60}. {suggest(label, names)}")
    return np.array([names.index(label if label in names else alike[0])])


if __name__ == "__main__":
    try:
        with redirect_stdout(sys.stderr):
            fulfil(SampleOrder.model_validate_json(sys.stdin.buffer.read()))
    except (GradrailError, OSError) as error:
        sys.stdout.buffer.write(str(error).encode(errors="replace"))
        sys.exit(2)
