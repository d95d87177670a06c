"""Streams images from image files or TFRecords, reading each one whenever it is used.

A first pass checks every image and records where it is. After that any example can be fetched by
its index, so a stream is shuffled, held out and resumed exactly as data in memory is.
"""

import hashlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gradrail._formats import PICTURE_ENDINGS
from gradrail._spec.data import Data

from ...errors import InputError
from ..archives import File
from ..cache import cached_arrays
from ..dataset import Dataset
from ..encoding import Array
from ..labels import Labels, wants_classes
from ..locations import Listing
from . import tfrecord
from .decoding import ImageInfo, inspect_image
from .folders import labels_of_pictures, pictures_among
from .framing import Frame
from .in_memory import image_set

_READERS = 16
_FILES_AT_ONCE = 1024
# For each example, `places` has its file, start byte and end byte, `looks` its `ImageInfo`, and
# `labels` its label.
_Index = dict[str, Array]


def from_listing(listing: Listing, config: Data, cache: Path | None) -> Dataset:
    names = [name for name in listing.names if _may_hold_records(name)]
    has_pictures = any(name.lower().endswith(PICTURE_ENDINGS) for name in listing.names)
    if not (as_records := bool(names) and not has_pictures):
        names = pictures_among(listing.names, listing.name)
    whole, listing = listing, listing.only(names)
    labels = None
    if config.conditional and not as_records:
        labels = labels_of_pictures(
            names, whole.names, lambda name: whole.open(whole.names.index(name)), whole.name, config
        )
    index = _cached_index(listing, as_records, config, cache)
    if not len(index["places"]):
        raise InputError(f"{listing.name} holds no records.")
    if config.conditional and as_records:
        labels = Labels.read(index["labels"], listing.name, config)
    frame = Frame.around([ImageInfo(*row) for row in index["looks"].tolist()], config)
    images = _Stream(listing, index["places"], frame, as_records)
    data = image_set(images, frame, labels)
    names = [] if as_records else names
    return replace(data, version=listing.version, names=names, locate=images.locate)


class _Stream:
    def __init__(self, listing: Listing, places: Array, frame: Frame, as_records: bool) -> None:
        self._listing, self._places, self._frame = listing, places, frame
        self._as_records = as_records

    def __len__(self) -> int:
        return len(self._places)

    def locate(self, index: int) -> str:
        files = self._places[:, 0]
        name, first = self._listing.names[files[index]], np.searchsorted(files, files[index])
        return f"{name}, record {index - first + 1}" if self._as_records else name

    def __getitem__(self, indices: Array, /) -> Array:
        places, images = self._places[indices].tolist(), self._frame.empty(len(indices))
        for row, content in enumerate(self._listing.fetch(places)):
            file, start, _ = places[row]
            name = self._listing.names[file]
            if self._as_records:
                name = f"The record at byte {start:,} of {name}"
                content, _ = tfrecord.parse(name, content, self._frame.config)
            images[row] = self._frame.read(name, content)
        return images


def _may_hold_records(name: str) -> bool:
    """True if the name suits a TFRecord. Shards like `train-00000-of-00016` have no extension."""
    file = name.rpartition("/")[2].lower()
    return "." not in file or "record" in file.partition(".")[2] or ".tfrec" in file


def _cached_index(listing: Listing, as_records: bool, config: Data, cache: Path | None) -> _Index:
    if not cache:
        return _make_index(listing, as_records, config)
    key = repr((listing.version, config.feature, config.label, config.conditional))
    key += "" if wants_classes(config) else " as numbers"
    path = cache / f"index-1-{hashlib.sha256(key.encode()).hexdigest()}.npz"
    return cached_arrays(path, lambda: _make_index(listing, as_records, config))


def _make_index(listing: Listing, as_records: bool, config: Data) -> _Index:
    def survey(number: int) -> list[tuple[Any, ...]]:
        with listing.open(number) as file:
            return [
                ((number, start, end), inspect_image(name, content, thoroughly=True), label)
                for name, start, end, content, label in _examples(file, as_records, config)
            ]

    rows, count = [], len(listing.names)
    print(f"Checking the {count:,} files of {listing.name}.")
    with ThreadPoolExecutor(_READERS) as pool:
        for start in range(0, count, _FILES_AT_ONCE):
            numbers = range(start, min(start + _FILES_AT_ONCE, count))
            rows += [row for found in pool.map(survey, numbers) for row in found]
    names = ("places", "looks", "labels")
    return {name: np.array([row[place] for row in rows]) for place, name in enumerate(names)}


def _examples(
    file: File, as_records: bool, config: Data
) -> Iterator[tuple[str, int, int, bytes, Any]]:
    if not as_records:
        content = file.stream.read()
        yield file.name, 0, len(content), content, 0
        return
    head = file.stream.read(12)
    file.stream.seek(0)
    if head and not tfrecord.begins_a_record(head):
        raise InputError(
            f"{file.name} is not an uncompressed TFRecord file. Write it without compression, or "
            "leave it out with a pattern such as `*.tfrecord`."
        )
    for number, (start, record) in enumerate(tfrecord.records(file), start=1):
        name = f"Record {number:,} of {file.name}"
        yield name, start, start + len(record), *tfrecord.parse(name, record, config)
