"""Turns a spec's `data` into a data set, using the right reader for its format."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from gradrail._formats import PICTURE_ENDINGS, TABLE_ENDINGS, can_be, format_of, kind_of_file
from gradrail._protocol import WorkerConfig
from gradrail._spec.data import KINDS, Data

from ..errors import InputError
from . import arrays, outliers
from .archives import MAX_BYTES, Archive, File
from .builtin import BUILTIN
from .dataset import MIN_EXAMPLES, Dataset, kept_indices
from .encoding import Array, Pixels, Points
from .images import in_memory, streamed
from .labels import Labels
from .locations import Listing, locate
from .tables.loading import read_table

TableReader = Callable[[File, Data], Dataset]


def listing_of(
    config: Data, worker_config: WorkerConfig, upload: Path | None, name: str
) -> Listing:
    """Returns the files at `config.uri`, or else the uploaded file.

    `upload` is the local copy of `config.dataset`, and `name` is the user's name for it.
    """
    if config.uri:
        return locate(config.uri, worker_config.uri_prefixes, was_read=worker_config.is_resuming)
    assert upload
    return Listing.of_file(upload, name)


def read(
    config: Data,
    worker_config: WorkerConfig,
    upload: Path | None,
    name: str,
    rows: TableReader | None = None,
) -> Dataset:
    """Reads images, a table or points.

    `rows` reads a table. Without it, a table is read as for a model that predicts.
    """
    if config.builtin:
        return from_arrays(BUILTIN[config.builtin](), config)
    listing = listing_of(config, worker_config, upload, name)
    data = _from_listing(listing, config, worker_config.cache if config.uri else None, rows)
    return data if config.uri else replace(data, version="")


def load(
    config: Data,
    worker_config: WorkerConfig,
    upload: Path | None = None,
    name: str = "",
    rows: TableReader | None = None,
) -> Dataset:
    """Returns the data to train on, with an encoding fitted to it."""
    return for_training(read(config, worker_config, upload, name, rows), config, config.uri or name)


def for_training(data: Dataset, config: Data, source: str) -> Dataset:
    data = replace(data, holdout=config.holdout, excluded=config.exclude)
    if len(data.names) == 1:
        raise InputError(f"{data.names[0]} is a single picture. Give the folder that holds all.")
    if len(data.examples) < MIN_EXAMPLES:
        raise InputError(
            f"{source} has only {len(data.examples)} examples. Training needs at "
            f"least {MIN_EXAMPLES}, and does well from some thousands."
        )
    if isinstance(pixels := data.encoding, Pixels) and pixels.black == pixels.white:
        raise InputError(
            f"Every pixel of {source} is {pixels.black:g}, so there is nothing to learn."
        )
    classes = ", ".join(data.encoding.classes)[:1000]
    print(
        f"Training on {len(data.training):,} examples of shape {data.encoding.input_shape}, with "
        f"{len(data.held_out):,} more held out.{f' Classes: {classes}.' if classes else ''}"
    )
    return data


def _from_listing(
    listing: Listing, config: Data, cache: Path | None, rows: TableReader | None
) -> Dataset:
    if len(listing.names) == 1:
        with listing.open(0) as file:
            if not file.size:
                raise InputError(f"{file.name} is empty.")
            if format_of(file.stream, file.name) not in ("tfrecord", "picture"):
                return replace(_from_file(file, config, rows), version=listing.version)
    elif config.kind != "images":
        raise InputError(f"{listing.name} has {len(listing.names):,} files. Name one of them.")
    return streamed.from_listing(listing, config, cache)


def _from_file(file: File, config: Data, rows: TableReader | None) -> Dataset:
    if file.size > MAX_BYTES:
        raise InputError(
            f"{file.name} is above the limit of {MAX_BYTES // 2**30} GiB for a file that is read "
            "whole. Picture files and TFRecords are streamed, and have no limit."
        )
    found, kind = format_of(file.stream, file.name), kind_of_file(file.stream, file.name)
    if not can_be(kind, config.kind):
        raise InputError(f"{file.name} holds {KINDS[kind]}. Set `data.kind` to `{kind}`.")
    if kind in ("table", "text"):
        return (rows or read_table)(table_in(file), config)
    if found not in ("zip", "npz"):
        return from_arrays(arrays.Arrays(file.name, arrays.read_array(file), None), config)
    archive = Archive(file)
    has_pictures = any(name.lower().endswith(PICTURE_ENDINGS) for name in archive.names)
    if arrays.has_arrays(archive) and not has_pictures:
        return from_arrays(arrays.read_arrays(archive, config), config)
    return in_memory.from_archive(archive, config)


def table_in(file: File) -> File:
    """Returns the file itself or, if it is a zip, the one table that it holds."""
    if format_of(file.stream, file.name) != "zip":
        return file
    archive = Archive(file)
    tables = [name for name in archive.names if name.lower().endswith(TABLE_ENDINGS)]
    first, *others = tables or archive.names
    if others:
        raise InputError(
            f"{archive.name} holds several tables, such as {first} and {others[0]}. Give one."
        )
    return archive.open(first)


def from_arrays(found: arrays.Arrays, config: Data) -> Dataset:
    examples = arrays.checked_examples(found, config.exclude)
    labels = arrays.checked_labels(found, config) if config.conditional else None
    kind = "images" if examples.ndim == 4 else "points"
    if config.kind not in (None, kind):
        raise InputError(f"{found.source} holds {kind}. Put them in one `.npy` or `.npz` file.")
    make = in_memory.from_array if kind == "images" else _from_points
    data = make(examples, labels, found.source, config)
    return replace(data, locate=lambda index: f"{found.source}, index {index}")


def _from_points(points: Array, labels: Labels | None, source: str, config: Data) -> Dataset:
    """Standardises each feature, by its values apart from any strays."""
    kept = kept_indices(len(points), config.exclude, source)
    rows = points[kept] if config.exclude else points
    scale, offset = rows.std(axis=0, dtype=np.float64), rows.mean(axis=0, dtype=np.float64)
    low, high, far_out = rows.min(axis=0), rows.max(axis=0), []
    for place, values in enumerate(rows.T):
        if found := outliers.in_column(values, kept, f"feature {place}"):
            far_out.append(found)
        if found and found.are_strays:
            rest = values[~np.isin(kept, found.examples)].astype(np.float64)
            scale[place], offset[place] = rest.std(), rest.mean()
            low[place], high[place] = found.low, found.high
    if config.builtin:  # the published recipes do not standardise these
        scale, offset = np.ones(2), np.zeros(2)
    encoding = Points(
        shape=[points.shape[1]],
        scale=scale.tolist(),
        offset=offset.tolist(),
        classes=labels.classes if labels else {},
    )
    limits = (low, high) if outliers.strays_among(far_out) else None
    values = labels.values if labels else None
    return Dataset(points, encoding, values, outliers=far_out, limits=limits)
