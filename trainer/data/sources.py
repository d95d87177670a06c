"""A job's data: what it trains on, what it is evaluated on, and new examples to predict."""

import io
from collections.abc import Mapping
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from gradrail._protocol import DATASET_FILE, EVAL_DATASET_FILE, WorkerConfig
from gradrail._spec import Spec
from gradrail._spec.base import suggest
from gradrail._spec.classifier import ClassifierSpec
from gradrail._spec.data import KINDS, Data
from gradrail._spec.language_model import LanguageModelSpec

from ..errors import InputError
from .archives import File
from .dataset import MIN_EXAMPLES, Dataset, kept_indices
from .declared import declared_arrays, declared_table
from .encoding import Encoding, Pixels
from .loading import listing_of, load, read
from .tables.columns import TableEncoding
from .text import Tokens, read_text, read_text_as


def load_for_job(
    spec: Spec, worker_config: WorkerConfig, folder: Path, filenames: Mapping[str, str]
) -> Dataset:
    """Loads the job's training data and any evaluation data.

    `filenames` maps each upload in `folder` to the user's name for it.
    """
    config = spec.data.model_copy(update={"conditional": spec.is_labelled})
    upload = folder / DATASET_FILE, filenames.get(DATASET_FILE, "")
    data = (_load_private if spec.privacy else _load_with_fitted_encoding)(
        spec, config, worker_config, *upload
    )
    kept_indices(len(data.examples), config.exclude, config.uri or upload[1] or "the data")
    if spec.guard.on_bad_example == "keep":
        data = replace(data, limits=None)
    if isinstance(spec, ClassifierSpec):
        data = _for_a_classifier(data, config)
    if spec.eval.data:
        name = filenames[EVAL_DATASET_FILE]
        data = replace(data, test=load_as(data.encoding, config, folder / EVAL_DATASET_FILE, name))
        if data.test and len(data.test.examples) < MIN_EXAMPLES and spec.task == "wgan":
            raise InputError(f"eval.data: {name} needs at least {MIN_EXAMPLES} examples.")
    return data


def load_as(encoding: Encoding, config: Data, upload: Path, name: str) -> Dataset:
    """Loads examples for evaluation or prediction, in the encoding that the job trained with."""
    own: dict[str, object] = {
        "builtin": None,
        "uri": None,
        "flip": False,
        "exclude": [],
        "kind": encoding.kind,
    }
    if isinstance(encoding, Pixels):
        crop = "none" if config.crop == "none" else "center"
        own |= {"size": encoding.shape[:2], "channels": encoding.shape[2], "crop": crop}
    config = config.model_copy(update=own)
    if isinstance(encoding, Tokens):
        return read_text_as(listing_of(config, WorkerConfig(), upload, name), config, encoding)
    rows = partial(_read_rows, encoding, private=False)
    data = _conformed(read(config, WorkerConfig(), upload, name, rows), encoding, name)
    return replace(data, limits=None)


def _load_with_fitted_encoding(
    spec: Spec, config: Data, worker_config: WorkerConfig, upload: Path, name: str
) -> Dataset:
    if not isinstance(spec, LanguageModelSpec):
        return load(config, worker_config, upload, name)
    listing = listing_of(config, worker_config, upload, name)
    data = read_text(listing, config, spec.model.sequence_length, shifting=not spec.privacy)
    return replace(data, version=listing.version if config.uri else "")


def _load_private(
    spec: Spec, config: Data, worker_config: WorkerConfig, upload: Path, name: str
) -> Dataset:
    assert spec.privacy
    with redirect_stdout(io.StringIO()):  # the readers would log facts about the private data
        if config.builtin or config.kind == "text":
            data = _load_with_fitted_encoding(spec, config, worker_config, upload, name)
        elif config.kind == "table":
            table = declared_table(config)
            data = read(
                config, worker_config, upload, name, partial(_read_rows, table, private=True)
            )
            data = _conformed(data, table, config.uri or name)
        else:
            data = read(config, worker_config, upload, name)
            data = _conformed(data, declared_arrays(data, config), config.uri or name)
    count, declared = len(data.examples), spec.privacy.examples or 0
    if count > declared:
        raise InputError(
            f"privacy.examples: {config.uri or name or config.builtin} has {count:,} examples, "
            f"and the noise was set for at most {declared:,}. Set it to {count}."
        )
    print(f"Training privately on at most {declared:,} examples of shape {data.shape}.")
    # Which values are far out depends on all examples, so it may not change how one is treated.
    return replace(data, is_private=True, excluded=config.exclude, outliers=(), limits=None)


def _for_a_classifier(data: Dataset, config: Data) -> Dataset:
    classes = data.encoding.classes
    if "" in classes:
        raise InputError(
            f"data.label: `{config.label}` is empty in {classes['']:,} rows. Fill them in or "
            "remove them."
        )
    if len(classes) < 2:
        raise InputError(f"Every example is of the class `{min(classes)}`. It takes at least two.")
    if isinstance(data.encoding, TableEncoding):
        return replace(data, encoding=data.encoding.model_copy(update={"is_generated": False}))
    return data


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
    if data.labels is None:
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
