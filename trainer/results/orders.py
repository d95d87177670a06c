"""Runs an exported model to draw samples or make predictions."""

from functools import partial

import keras
import numpy as np

from gradrail._protocol import (
    ENCODING_FILE,
    MODEL_FILE,
    WEIGHTS_FILE,
    ModelOrder,
    PredictOrder,
    SampleOrder,
)
from gradrail._spec import Spec, parse_spec
from gradrail._spec.base import suggest
from gradrail._spec.uploads import CODE_FILE, DATASET_FILE

from ..core.stateless import StatelessModel
from ..data.encoding import Array, Encoding
from ..data.sources import load_as
from ..data.tables.table import TableEncoding
from ..data.text import Tokens
from ..engines import load_backend
from ..errors import InputError
from ..models import custom
from ..user_code.loading import load_module
from ..user_code.module import UserModule
from . import pictures
from .any_order import AnyOrderSampler
from .conditions import parse_conditions
from .files import ENCODING, check_file, write_own_samples, write_samples
from .own_samples import OwnSampler
from .predictions import Predict, by_exported_model, by_own_model, write_predictions
from .rows import DrawRows, RowSampler, write_rows
from .sampler import Sampler
from .text import TextGenerator


def run_order(order: SampleOrder | PredictOrder) -> None:
    spec = parse_spec(order.spec)
    encoding = ENCODING.validate_json((order.folder / ENCODING_FILE).read_bytes())
    if isinstance(order, PredictOrder):
        config = spec.data.model_copy(update={"label": None, "conditional": False})
        data = load_as(encoding, config, order.folder / DATASET_FILE, order.filenames[DATASET_FILE])
        write_predictions(order.out, predictor_for(order, spec, encoding), data, spec.task)
        return
    if order.where and not isinstance(encoding, TableEncoding):
        raise InputError("where: it chooses among a table's rows, and this job has no table.")
    check_file(order.out, encoding, order.count, is_own=spec.task == "custom")
    if spec.task == "custom":
        _sample_by_module(order, spec, encoding)
        return
    labels = None if order.label is None else _class_named(order.label, encoding)
    if isinstance(encoding, TableEncoding):
        _sample_rows(order, spec, encoding, labels)
        return
    if spec.task == "wgan":
        sampler = Sampler(_load_generator(order, spec), encoding)
        write_samples(order.out, sampler, order.count, order.seed, labels)
        return
    if not isinstance(encoding, Tokens):
        raise InputError("This job's tokens came from `dataset()`, so they cannot become text.")
    compile = partial(load_backend().compile, xla=spec.xla)
    generator = TextGenerator(_load_model(order, spec, encoding), encoding, compile)
    temperature = 1.0 if order.temperature is None else order.temperature
    generator.write(order.out, order.count, order.seed, order.prompt or "", temperature)


def predictor_for(order: ModelOrder, spec: Spec, encoding: Encoding) -> Predict:
    model = _load_model(order, spec, encoding)
    return (
        by_own_model(model, encoding, spec.task)
        if spec.custom
        else by_exported_model(model, encoding)
    )


def _sample_rows(
    order: SampleOrder, spec: Spec, table: TableEncoding, labels: Array | None
) -> None:
    draw: DrawRows
    where = parse_conditions(order.where, table)
    if spec.task == "tabular":
        draw = AnyOrderSampler(_load_model(order, spec, table).get_weights(), table)
    else:
        draw = partial(Sampler(_load_generator(order, spec), table).rows, labels=labels)
    chunks = RowSampler(table, draw).chunks(order.count, order.seed, where)
    if order.out.suffix.lower() == ".png":
        examples = np.concatenate([*map(table.as_examples, chunks)])
        pictures.draw(examples, table).save(order.out)
    else:
        write_rows(order.out, table, chunks)


def _sample_by_module(order: SampleOrder, spec: Spec, encoding: Encoding) -> None:
    if order.label is not None:
        raise InputError(
            "A label is for a conditional WGAN. Your own `sample` chooses its classes."
        )
    module = _module(order, spec)
    module.require("sample", ("model", "n"))
    model = StatelessModel(_load_model(order, spec, encoding, module))
    sampler = OwnSampler.of(module, model, encoding)
    assert sampler
    samples = sampler.draw(custom.as_tensors(model.initial), order.count, order.seed)
    write_own_samples(order.out, samples, encoding, order.seed)


def _load_model(
    order: ModelOrder, spec: Spec, encoding: Encoding, module: UserModule | None = None
) -> keras.Model:
    """A user's model is built again by its module, which needs no `get_config`."""
    if not spec.custom:
        return keras.saving.load_model(order.folder / MODEL_FILE, compile=False)
    model = custom.build_model(module or _module(order, spec), spec, encoding, "float32")
    custom.load_weights(model, order.folder / WEIGHTS_FILE)
    return model


def _load_generator(order: ModelOrder, spec: Spec) -> keras.Model:
    path = order.folder / MODEL_FILE
    try:
        return keras.saving.load_model(path, compile=False)
    except (TypeError, ValueError):
        if not spec.custom:
            raise
    module = _module(order, spec).module  # for layers that Keras does not know
    own = {name: value for name, value in vars(module).items() if callable(value)}
    return keras.saving.load_model(path, custom_objects=own, compile=False, safe_mode=not spec.code)


def _module(order: ModelOrder, spec: Spec) -> UserModule:
    uploads = {name: it for name, it in order.filenames.items() if name == CODE_FILE}
    module = load_module(spec, order.worker_config, order.folder, uploads)
    assert module
    return module


def _class_named(label: str, encoding: Encoding) -> Array:
    names = list(encoding.classes)
    if not names:
        is_table = isinstance(encoding, TableEncoding)
        remedy = (
            "Use --where COLUMN=VALUE" if is_table else "Train one with `data.conditional: true`"
        )
        raise InputError(f"This job knows no classes. {remedy}.")
    alike = [name for name in names if name.casefold() == label.strip().casefold()]
    if label not in names and len(alike) != 1:
        raise InputError(f"This job has no class {label!r:.60}. {suggest(label, names)}")
    return np.array([names.index(label if label in names else alike[0])])
