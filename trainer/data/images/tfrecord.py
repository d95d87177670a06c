"""Reads TFRecord files so that any record can be fetched by its offset, and not only in order."""

import struct
from collections.abc import Iterator
from typing import Any

import google_crc32c
from google.protobuf.message import DecodeError

from gradrail._spec.data import Data

from ...errors import InputError
from ..archives import File
from ..arrays import EXAMPLE_NAMES, LABEL_NAMES, choose
from ..labels import wants_classes
from .example_proto import Example

_HEADER, _FOOTER = struct.Struct("<QI"), struct.Struct("<I")
MAX_RECORD_BYTES = 256 * 2**20


def begins_a_record(head: bytes) -> bool:
    return len(head) >= _HEADER.size and _HEADER.unpack_from(head)[1] == _checksum(head[:8])


def records(file: File) -> Iterator[tuple[int, bytes]]:
    """Yields each record's offset and its bytes, including the header and footer."""
    offset = 0
    while header := file.stream.read(_HEADER.size):
        if not begins_a_record(header):
            raise InputError(f"{file.name} is damaged or cut short at byte {offset:,}.")
        if (length := _HEADER.unpack(header)[0]) > MAX_RECORD_BYTES:
            limit = f"{MAX_RECORD_BYTES // 2**20} MiB"
            raise InputError(f"{file.name} has a record above the limit of {limit}.")
        record = header + file.stream.read(length + _FOOTER.size)
        yield offset, record
        offset += len(record)


def parse(name: str, record: bytes, config: Data) -> tuple[bytes, Any]:
    """Returns a `tf.train.Example`'s encoded image and its label, or 0 if none is needed."""
    payload, footer = record[_HEADER.size : -_FOOTER.size], record[-_FOOTER.size :]
    if footer != _FOOTER.pack(_checksum(payload)):
        raise InputError(f"{name} is damaged or cut short: it does not match its checksum.")
    try:
        features = Example.FromString(payload).features.feature
    except DecodeError:
        raise InputError(f"{name} is not a `tf.train.Example`.") from None
    values = {
        key: feature.bytes_list.value or feature.int64_list.value or feature.float_list.value
        for key, feature in sorted(features.items())
    }
    single = {key: value[0] for key, value in values.items() if len(value) == 1}
    texts = [key for key, value in single.items() if isinstance(value, bytes)]
    key = choose("feature", config.feature, values, texts, EXAMPLE_NAMES, name)
    if key not in texts:
        raise InputError(f"`{key}` in {name} is not one encoded image, such as a PNG or JPEG.")
    if not config.conditional:
        return single[key], 0
    others = [other for other in single if other != key]
    if wants_classes(config):
        others = [other for other in others if not isinstance(single[other], float)]
    chosen = [
        choose("label", given, values, others, LABEL_NAMES, name)
        for given in [config.label_name, *config.label_names[1:]]
    ]
    if chosen[0] in others and not chosen[1:]:
        label = single[chosen[0]]
        return single[key], label.decode(errors="replace") if isinstance(label, bytes) else label
    numbers = [number for label in chosen for number in values[label]]
    if wants_classes(config) or not numbers or any(isinstance(it, bytes) for it in numbers):
        raise InputError(f"`{chosen[0]}` in {name} is not one whole number or one name.")
    return single[key], numbers


def _checksum(content: bytes) -> int:
    """Returns the masked CRC-32C that the TFRecord format uses."""
    crc: int = google_crc32c.value(content)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
