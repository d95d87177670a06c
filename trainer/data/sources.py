"""A job's data: what it trains on, what it is evaluated on, and new examples to predict."""

import io
from collections.abc import Callable, Mapping
from contextlib import nullcontext, redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from gradrail._formats import Kind, can_be, kind_of_file
from gradrail._protocol import Ledger, WorkerConfig
from gradrail._spec import Spec
from gradrail._spec.base import suggest
from gradrail._spec.data import KINDS, Data
from gradrail._spec.language_model import LanguageModelSpec, Pretrained
from gradrail._spec.regression import RegressionSpec
from gradrail._spec.uploads import DATASET_FILE, EVAL_DATASET_FILE

from ..errors import InputError
from ..user_code.module import UserModule
from . import own, own_data
from .archives import File
from .dataset import MIN_EXAMPLES, Dataset, kept_indices
from .declared import declared_arrays
from .encoding import Array, ArrayInfo, Encoding, Pixels, Points
from .labels import GivenLabels, NoLabels, config_for
from .loading import for_training, listing_of, load, read
from .locations import Listing
from .pretrained import PretrainedFiles, open_pretrained
from .records.loading import ExampleLoader
from .tables.known import read_cells_as, read_table_as
from .tables.layout import Purpose, RawColumn
from .tables.loading import read_table
from .tables.private import read_private_table
from .tables.table import TableEncoding
from .targets import with_targets
from .text import Tokens, read_text, read_text_as
from .tokenizer import Tokenizer
from .unchanged import Unchanged

_PREDICTING = Purpose(is_predicted=True)


class Precedent(NamedTuple):
    """What earlier attempts, or the parent of a fork, have settled about a table."""

    table: str | None = None
    """The encoding in the checkpoint that the attempt starts from, as JSON."""
    as_released: bool = False
    """True if that checkpoint's columns are as the first release read them."""
    ledger: Ledger | None = None


def load_for_job(
    spec: Spec,
    worker_config: WorkerConfig,
    folder: Path,
    filenames: Mapping[str, str],
    module: UserModule | None = None,
    precedent: Precedent = Precedent(),  # noqa: B008
) -> Dataset:
    """Loads the job's training data and any evaluation data.

    `filenames` maps each upload in `folder` to the user's name for it. If the spec names no data,
    the module's `dataset()` is taken.
    """
    config, make_own, files = config_for(spec), None, None
    if use := spec.pretrained:
        files = open_pretrained(use, worker_config, folder, filenames.get(use.file, ""))
    if files and isinstance(spec.model, Pretrained):
        return _load_examples(spec, spec.model, files, worker_config, folder, filenames)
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
        data = _load(spec, config, worker_config, *upload, make_own, precedent, files)
    except NoLabels:
        if config.label or not isinstance(config, GivenLabels):
            raise
        config = config.model_copy(update={"conditional": False})
        data = _load(spec, config, worker_config, *upload, make_own, precedent, files)
    if spec.privacy:
        data = _as_private(data, spec, source)
    kept_indices(len(data.examples), config.exclude, source)
    data = replace(_for_the_task(data, spec, config), pretrained=files)
    if spec.guard.on_bad_example == "keep":
        data = data.uncapped()
    if spec.eval.data:
        name = filenames[EVAL_DATASET_FILE]
        path, purpose = folder / EVAL_DATASET_FILE, _purpose(spec, precedent)
        purpose = purpose._replace(is_private=False)
        data = replace(data, test=load_as(data.encoding, config, path, name, purpose))
        if data.test and len(data.test.examples) < MIN_EXAMPLES and spec.makes_rows:
            raise InputError(f"eval.data: {name} needs at least {MIN_EXAMPLES} examples.")
    return data


def load_as(
    encoding: Encoding, config: Data, upload: Path, name: str, purpose: Purpose = _PREDICTING
) -> Dataset:
    """Loads examples for evaluation or prediction, in the encoding that the job trained with."""
    if isinstance(encoding, Unchanged):
        data = own_data.read_as(encoding, config, upload, name)
        return _conformed(data, encoding, name)
    with upload.open("rb") as file:
        if not can_be(found := kind_of_file(file, name), cast(Kind, encoding.kind)):
            wanted = KINDS[encoding.kind]
            if isinstance(encoding, Pixels | Points):
                wanted += (
                    f", as in an array of the shape (N, {', '.join(map(str, encoding.shape))})"
                )
            raise InputError(f"{name} holds {KINDS[found]}, and the job is for {wanted}.")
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
    rows = partial(_read_rows, encoding, purpose)
    data = _conformed(read(config, WorkerConfig(), upload, name, rows), encoding, name)
    return data.uncapped()


def load_columns_as(table: TableEncoding, config: Data, columns: list[RawColumn]) -> Dataset:
    """Does what `load_as` does, for a table that is in no file."""
    config = config.model_copy(update={"exclude": []})
    return _conformed(read_cells_as(table, columns, config, _PREDICTING), table, columns[0].source)


def _load_examples(
    spec: Spec,
    model: Pretrained,
    files: PretrainedFiles,
    worker_config: WorkerConfig,
    folder: Path,
    filenames: Mapping[str, str],
) -> Dataset:
    """Loads what a pretrained model is fine-tuned on."""
    config, loader = spec.data, ExampleLoader(model, files, is_private=bool(spec.privacy))
    upload = folder / DATASET_FILE, filenames.get(DATASET_FILE, "")
    listing = listing_of(config, worker_config, *upload)
    data = replace(loader.load(listing, config), version=listing.version if config.uri else "")
    kept_indices(len(data.examples), config.exclude, listing.name)
    if spec.privacy:
        data = _as_private(data, spec, listing.name)
    if not spec.eval.data:
        return data
    listing = Listing.of_file(folder / EVAL_DATASET_FILE, filenames[EVAL_DATASET_FILE])
    test = loader.load(listing, config.model_copy(update={"exclude": []}), is_for_training=False)
    return replace(data, test=test, warnings=[*data.warnings, *test.warnings])


def _load(
    spec: Spec,
    config: Data,
    worker_config: WorkerConfig,
    upload: Path,
    name: str,
    make_own: Callable[[], Any] | None,
    precedent: Precedent,
    files: PretrainedFiles | None,
) -> Dataset:
    # The readers would log facts about private data.
    with redirect_stdout(io.StringIO()) if spec.privacy else nullcontext():
        if make_own:
            data = for_training(own_data.load(spec, config, make_own), config, own.SOURCE)
        elif isinstance(spec, LanguageModelSpec):
            listing = listing_of(config, worker_config, upload, name)
            length, tokenizer = spec.model.sequence_length, Tokenizer.of(files) if files else None
            data = read_text(
                listing, config, length, shifting=not spec.privacy, tokenizer=tokenizer
            )
            return replace(data, version=listing.version if config.uri else "")
        elif not spec.privacy or config.builtin:
            return load(config, worker_config, upload, name, partial(_read_table, spec, precedent))
        elif config.kind == "table":
            return read(config, worker_config, upload, name, partial(_read_table, spec, precedent))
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
    # The shape of a discovered table comes from the data, and is not paid for until it is saved.
    shape = "" if spec.privacy.discovery else f" of shape {data.encoding.input_shape}"
    print(f"Training privately on at most {declared:,} examples{shape}.")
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
    if isinstance(data.encoding, TableEncoding) and not spec.makes_rows:
        changes["is_generated"] = False
    return replace(data, encoding=data.encoding.model_copy(update=changes))


def _purpose(spec: Spec, precedent: Precedent) -> Purpose:
    return Purpose(
        makes_rows=spec.makes_rows,
        as_released=precedent.as_released,
        is_private=bool(spec.privacy),
        is_binned=spec.task == "tabular",
    )


def _read_table(spec: Spec, precedent: Precedent, file: File, config: Data) -> Dataset:
    purpose, ledger = _purpose(spec, precedent), precedent.ledger
    stored = TableEncoding.model_validate_json(precedent.table) if precedent.table else None
    if not spec.privacy:
        return read_table(file, config, purpose, stored)
    if not spec.privacy.discovery:
        stored = None
    elif not (stored or (ledger and ledger.may_discover)):
        raise InputError(
            "privacy.discovery: no checkpoint has the columns that were found, and finding them "
            "again would spend more than the budget. Submit a job that starts from scratch."
        )
    discovery = ledger.discovery if ledger and ledger.may_discover else None
    return _conformed(*read_private_table(file, config, purpose, stored, discovery), file.name)


def _read_rows(table: Encoding, purpose: Purpose, file: File, config: Data) -> Dataset:
    assert isinstance(table, TableEncoding)
    return read_table_as(table, file, config, purpose)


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
