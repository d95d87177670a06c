"""How a block of steps is stored: a JSON header line, then float64 columns, deflated together."""

import json
import struct
import zlib

from gradrail._protocol import Block
from gradrail.resources import Step


def pack(block: Block) -> bytes:
    header = json.dumps([block.first_step, *block.columns], separators=(",", ":"))
    values = [value for column in block.columns.values() for value in column]
    return zlib.compress(header.encode() + b"\n" + struct.pack(f"<{len(values)}d", *values), 1)


def unpack(packed: bytes) -> Block:
    header, _, body = zlib.decompress(packed).partition(b"\n")
    first_step, *names = json.loads(header)
    values = list(struct.unpack(f"<{len(body) // 8}d", body))
    length = len(values) // len(names)
    columns = {name: values[i * length : (i + 1) * length] for i, name in enumerate(names)}
    return Block.model_construct(first_step=first_step, columns=columns)


def between(block: Block, after: int, through: int) -> Block:
    """The part of a block that lies after one step and up to another."""
    first = max(block.first_step, after + 1)
    part = slice(first - block.first_step, max(through + 1 - block.first_step, 0))
    columns = {name: column[part] for name, column in block.columns.items()}
    return Block.model_construct(first_step=first, columns=columns)


def steps(block: Block) -> list[Step]:
    names = ("step", *block.columns)
    rows = zip(range(block.first_step, block.last_step + 1), *block.columns.values(), strict=True)
    return [dict(zip(names, row, strict=True)) for row in rows]
