"""Fulfils an order for samples, predictions or an export."""

import gc
import math
from functools import partial
from pathlib import Path

import numpy as np

from gradrail._files import in_units
from gradrail._orders import MAX_LOADED_MODELS, ExportOrder, PredictOrder, SampleOrder
from gradrail._spec.base import suggest
from gradrail._spec.uploads import DATASET_FILE

from ..data.encoding import Array, Encoding, Pixels
from ..data.json_rows import load_rows_as
from ..data.sources import load_as
from ..data.tables.table import TableEncoding
from ..errors import InputError
from ..models import custom
from . import pictures
from .conditions import parse_conditions
from .exports import write_export
from .files import check_file, write_own_samples, write_samples
from .images import write_images
from .loaded import LoadedModel
from .predictions import write_predictions
from .rows import DrawRows, RowSampler, write_rows

# By their folders, the least recently used first.
_LOADED: dict[Path, LoadedModel] = {}


def run_order(
    order: SampleOrder | PredictOrder | ExportOrder, *, keep_loaded: bool = False
) -> None:
    model = _LOADED.pop(order.folder, None) or LoadedModel(order)
    if keep_loaded:
        for folder in [folder for folder, other in _LOADED.items() if other.is_fine_tuned]:
            del _LOADED[folder]  # each takes gigabytes, so only the one in use is kept
            gc.collect()
        _LOADED[order.folder] = model
        for folder in [*_LOADED][:-MAX_LOADED_MODELS]:
            del _LOADED[folder]
    if isinstance(order, ExportOrder) and model.is_fine_tuned:
        model.fine_tuned.write_merged(order.out)
    elif isinstance(order, ExportOrder):
        write_export(order.out, model)
    elif isinstance(order, PredictOrder):
        _predict(order, model)
    else:
        _sample(order, model)


def _predict(order: PredictOrder, model: LoadedModel) -> None:
    upload, name = order.data or order.folder / DATASET_FILE, order.filenames[DATASET_FILE]
    config = model.spec.data.model_copy(update={"label": None, "conditional": False})
    if order.is_json:
        data = load_rows_as(model.encoding, config, upload)
    else:
        data = load_as(model.encoding, config, upload, name)
    write_predictions(order.out, model.predict, data, model.spec.task)


def _sample(order: SampleOrder, model: LoadedModel) -> None:
    task, encoding = model.spec.task, model.encoding
    if order.where and not isinstance(encoding, TableEncoding):
        raise InputError("where: it chooses among a table's rows, and this job has no table.")
    if (order.interpolate or order.truncation != 1) and not isinstance(encoding, Pixels):
        raise InputError("`interpolate` and `truncation` are for images, and this job makes none.")
    check_file(order.out, encoding, order.count, is_own=task == "custom")
    if not model.is_fine_tuned:
        _check_size(order, encoding)
    if task == "custom":
        _sample_by_module(order, model)
        return
    labels = None if order.label is None else _class_named(order.label, encoding)
    if isinstance(encoding, TableEncoding):
        _sample_rows(order, model, encoding, labels)
    elif isinstance(encoding, Pixels):
        write_images(order, model.generator, labels)
    elif task == "wgan":
        write_samples(order.out, model.generator, order.count, order.seed, labels)
    elif model.is_fine_tuned:
        model.fine_tuned.write_answer(order)
    else:
        temperature = 1.0 if order.temperature is None else order.temperature
        model.text.write(order.out, order.count, order.seed, order.prompt or "", temperature)


def _check_size(order: SampleOrder, encoding: Encoding) -> None:
    is_table = isinstance(encoding, TableEncoding)
    values = (
        len(encoding.columns) if isinstance(encoding, TableEncoding) else math.prod(encoding.shape)
    )
    size = values * (1 if order.out.suffix == ".zip" else 4)
    if order.max_bytes and order.count > (most := order.max_bytes // size):
        raise InputError(
            f"n: a result is limited to {in_units(order.max_bytes)}, which holds at most {most:,} "
            f"of these {'rows' if is_table else 'samples'}. Ask several times, with other seeds."
        )


def _sample_rows(
    order: SampleOrder, model: LoadedModel, table: TableEncoding, labels: Array | None
) -> None:
    where, is_gan = parse_conditions(order.where, table), model.spec.task == "wgan"
    draw: DrawRows = partial(model.generator.rows, labels=labels) if is_gan else model.any_order
    chunks = RowSampler(table, draw).chunks(order.count, order.seed, where)
    if order.out.suffix.lower() == ".png":
        examples = np.concatenate([*map(table.as_examples, chunks)])
        pictures.draw(examples, table).save(order.out)
    else:
        write_rows(order.out, table, chunks)


def _sample_by_module(order: SampleOrder, model: LoadedModel) -> None:
    if order.label is not None:
        raise InputError(
            "A label is for a conditional WGAN. Your own `sample` chooses its classes."
        )
    sampler = model.own_sampler
    samples = sampler.draw(custom.as_tensors(sampler.model.initial), order.count, order.seed)
    write_own_samples(order.out, samples, model.encoding, order.seed)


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
