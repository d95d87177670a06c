"""A job's data: what it trains on, what it is evaluated on, and new examples to predict."""

import io
from collections.abc import Callable, Mapping
from contextlib import nullcontext, redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gradrail._protocol import WorkerConfig
from gradrail._spec import Spec
from gradrail._spec.base import suggest
from gradrail._spec.data import KINDS, Data
from gradrail._spec.language_model import LanguageModelSpec
from gradrail._spec.regression import RegressionSpec
from gradrail._spec.uploads import DATASET_FILE, EVAL_DATASET_FILE

from ..errors import InputError
from ..user_code.module import UserModule
from . import own, own_data
from .archives import File
from .dataset import MIN_EXAMPLES, Dataset, kept_indices
from .declared import declared_arrays, declared_table
from .encoding import Array, ArrayInfo, Encoding, Pixels
from .labels import GivenLabels, NoLabels, NumericLabels
from .loading import for_training, listing_of, load, read
from .tables.columns import TableEncoding
from .targets import with_targets
from .text import Tokens, read_text, read_text_as
from .unchanged import Unchanged


def load_for_job(
    spec: Spec,
    worker_config: WorkerConfig,
    folder: Path,
    filenames: Mapping[str, str],
    module: UserModule | None = None,
) -> Dataset:
    """Loads the job's training data and any evaluation data.

    `filenames` maps each upload in `folder` to the user's name for it. If the spec names no data,
    the module's `dataset()` is taken.
    """
    config, make_own = _config_for(spec), None
    if not config.has_source:
        assert module
        if not module.has("dataset"):
            raise InputError(
                f"data: it names no data, and `{module.name}` has no function `dataset`. Write "
                "{path: FILE} or {builtin: digits}, or add `def dataset()`."
            )
        make_own = module.function("dataset")
    upload = folder / DATASET_FILE, filenames.get(DATASET_FILE, "")
    source = own.SOURCE if make_own else config.uri or upload[1] or config.builtin or ""
    try:
        data = _load(spec, config, worker_config, *upload, make_own)
    except NoLabels:
        if config.label or not isinstance(config, GivenLabels):
            raise
        config = config.model_copy(update={"conditional": False})
        data = _load(spec, config, worker_config, *upload, make_own)
    if spec.privacy:
        data = _as_private(data, spec, source)
    kept_indices(len(data.examples), config.exclude, source)
    data = _for_the_task(data, spec, config)
    if spec.guard.on_bad_example == "keep":
        data = data.uncapped()
    if spec.eval.data:
        name = filenames[EVAL_DATASET_FILE]
        data = replace(data, test=load_as(data.encoding, config, folder / EVAL_DATASET_FILE, name))
        if data.test and len(data.test.examples) < MIN_EXAMPLES and spec.task == "wgan":
            raise InputError(f"eval.data: {name} needs at least {MIN_EXAMPLES} examples.")
    return data


def load_as(encoding: Encoding, config: Data, upload: Path, name: str) -> Dataset:
    """Loads examples for evaluation or prediction, in the encoding that the job trained with."""
    if isinstance(encoding, Unchanged):
        data = own_data.read_as(encoding, config, upload, name)
        return _conformed(data, encoding, name)
    changes: dict[str, object] = {
        "builtin": None,
        "uri": None,
        "flip": False,
        "exclude": [],
        "kind": encoding.kind,
    }
    if isinstance(encoding, Pixels):
        crop = "none" if config.crop == "none" else "center"
        changes |= {"size": encoding.shape[:2], "channels": encoding.shape[2], "crop": crop}
    config = config.model_copy(update=changes)
    if isinstance(encoding, Tokens):
        return read_text_as(listing_of(config, WorkerConfig(), upload, name), config, encoding)
    rows = partial(_read_rows, encoding, private=False)
    data = _conformed(read(config, WorkerConfig(), upload, name, rows), encoding, name)
    return data.uncapped()


def _config_for(spec: Spec) -> Data:
    """Returns the spec's `data`, changed so that readers give the labels that the task needs."""
    kinds: dict[str, type[Data]] = {"regression": NumericLabels, "custom": GivenLabels}
    is_labelled = spec.is_labelled or spec.task in kinds
    fields: dict[str, Any] = dict(spec.data) | {"conditional": is_labelled}
    return kinds.get(spec.task, Data).model_construct(**fields)


def _load(
    spec: Spec,
    config: Data,
    worker_config: WorkerConfig,
    upload: Path,
    name: str,
    make_own: Callable[[], Any] | None,
) -> Dataset:
    # The readers would log facts about private data.
    with redirect_stdout(io.StringIO()) if spec.privacy else nullcontext():
        if make_own:
            data = for_training(own_data.load(spec, config, make_own), config, own.SOURCE)
        elif isinstance(spec, LanguageModelSpec):
            listing = listing_of(config, worker_config, upload, name)
            data = read_text(listing, config, spec.model.sequence_length, shifting=not spec.privacy)
            return replace(data, version=listing.version if config.uri else "")
        elif not spec.privacy or config.builtin:
            return load(config, worker_config, upload, name)
        elif config.kind == "table":
            table = declared_table(config)
            rows = partial(_read_rows, table, private=True)
            return _conformed(
                read(config, worker_config, upload, name, rows), table, config.uri or name
            )
        else:
            data = read(config, worker_config, upload, name)
        if not spec.privacy or isinstance(data.encoding, Unchanged):
            return data
        return _conformed(data, declared_arrays(data, config), config.uri or name or own.SOURCE)


def _as_private(data: Dataset, spec: Spec, source: str) -> Dataset:
    assert spec.privacy
    count, declared = len(data.examples), spec.privacy.examples or 0
    if count > declared:
        raise InputError(
            f"privacy.examples: {source} has {count:,} examples, and the noise was set for at most "
            f"{declared:,}. Set it to {count}."
        )
    shape = data.encoding.input_shape
    print(f"Training privately on at most {declared:,} examples of shape {shape}.")
    # Which values are far out depends on all examples, so it may not change how one is treated.
    return replace(data, is_private=True, excluded=spec.data.exclude, outliers=(), limits=None)


def _for_the_task(data: Dataset, spec: Spec, config: Data) -> Dataset:
    classes, changes = data.encoding.classes, dict[str, object]()
    if "" in classes and spec.task != "wgan":
        raise InputError(
            f"data.label: `{config.label}` is empty in {classes['']:,} rows. Fill them in or "
            "remove them."
        )
    if spec.task == "classifier" and len(classes) < 2:
        raise InputError(f"Every example is of the class `{min(classes)}`. It takes at least two.")
    if isinstance(spec, RegressionSpec):
        is_scaled = spec.scale_labels and not isinstance(data.encoding, Unchanged)
        data = with_targets(data, config, scaled=is_scaled)
    elif data.labels is not None and not classes:
        changes["given_labels"] = ArrayInfo.of(data.labels, is_private=data.is_private)
    if isinstance(data.encoding, TableEncoding) and spec.task != "wgan":
        changes["is_generated"] = False
    return replace(data, encoding=data.encoding.model_copy(update=changes))


def _read_rows(table: Encoding, file: File, config: Data, *, private: bool) -> Dataset:
    from .tables.known import read_table_as  # pandas takes half a second to import

    assert isinstance(table, TableEncoding)
    return read_table_as(table, file, config, private=private)


def _conformed(data: Dataset, encoding: Encoding, source: str) -> Dataset:
    """Returns the data with `encoding` and its class indices. Raises if they do not match."""
    if (data.encoding.kind, data.shape) != (encoding.kind, tuple(encoding.shape)):
        raise InputError(
            f"{source} holds {KINDS[data.encoding.kind]} of shape {data.shape}, and the job is for "
            f"{KINDS[encoding.kind]} of shape {tuple(encoding.shape)}."
        )
    if data.labels is None or not data.encoding.classes:
        _check_label_shape(data.labels, encoding, source)
        return replace(data, encoding=encoding)
    places = {name: place for place, name in enumerate(encoding.classes)}
    places = {name.casefold(): place for name, place in places.items()} | places
    found = []
    for name in data.encoding.classes:
        if (place := places.get(name, places.get(name.casefold()))) is None:
            raise InputError(
                f"{source} has the class {name!r:.60}, which is not among the job's. With "
                f"`privacy`, list all in `data.classes`. {suggest(name, encoding.classes)}"
            )
        found.append(place)
    return replace(data, encoding=encoding, labels=np.array(found, np.int32)[data.labels])


def _check_label_shape(labels: Array | None, encoding: Encoding, source: str) -> None:
    given = encoding.given_labels
    wanted = given.shape if given else [len(encoding.targets)] if encoding.targets else None
    if labels is not None and wanted is not None and [*labels.shape[1:]] != wanted:
        raise InputError(
            f"Each label of {source} has the shape {labels.shape[1:]}, and the job's have "
            f"{tuple(wanted)}."
        )
