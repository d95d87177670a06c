"""Writes models, and writes samples a chunk at a time in the format of the file's extension."""

import math
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated
from zipfile import ZipFile

import keras
import numpy as np
from pydantic import Field, TypeAdapter

from gradrail._protocol import ENCODING_FILE, MODEL_FILE, WEIGHTS_FILE

from ..data.encoding import Array, Encoding, Pixels, Points
from ..data.records.packing import SequenceEncoding
from ..data.tables.columns import Column
from ..data.tables.table import TableEncoding
from ..data.text import Tokens
from ..data.unchanged import Unchanged
from ..errors import InputError
from . import pictures
from .own_samples import are_examples, picture_of
from .rows import with_made_up, write_rows
from .sampler import Sampler, Samples

ENCODING: TypeAdapter[Encoding] = TypeAdapter(
    Annotated[
        Pixels | Points | TableEncoding | Tokens | SequenceEncoding | Unchanged,
        Field(discriminator="kind"),
    ]
)
_ENDINGS: dict[type[Encoding], tuple[str, ...]] = {
    Pixels: (".npy", ".png", ".zip", ".gif"),
    Points: (".npy", ".csv", ".json", ".parquet", ".png"),
    TableEncoding: (".csv", ".json", ".parquet", ".png"),
    Tokens: (".txt",),
    SequenceEncoding: (".txt",),
    Unchanged: (".txt",),
}
_MAX_PICTURE_VALUES, _MAX_FRAMES = 50_000_000, 1000


def write_model(folder: Path, model: keras.Model, encoding: Encoding) -> None:
    # Keras would build a zipped model in memory. Unzipped, it writes one weight at a time.
    with TemporaryDirectory(dir=folder) as parts, ZipFile(folder / MODEL_FILE, "w") as archive:
        model.save(parts, zipped=False)
        for path in sorted(Path(parts).rglob("*")):
            if path.is_file():
                archive.write(path, path.relative_to(parts))
    (folder / ENCODING_FILE).write_text(encoding.model_dump_json(), "utf-8")


def write_weights(folder: Path, model: keras.Model, encoding: Encoding) -> None:
    model.save_weights(folder / WEIGHTS_FILE)
    (folder / ENCODING_FILE).write_text(encoding.model_dump_json(), "utf-8")


def check_file(path: Path, encoding: Encoding, count: int, *, is_own: bool = False) -> None:
    """`is_own` is for the samples of a module, which may have any shape."""
    endings = _ENDINGS[Points if is_own else type(encoding)]
    if path.suffix.lower() not in endings:
        raise InputError(
            f"This job's samples can be saved as {', '.join(endings)}, and not as `{path.suffix}`."
        )
    most = _MAX_PICTURE_VALUES // math.prod(encoding.shape)
    most = min(most, _MAX_FRAMES) if path.suffix.lower() == ".gif" else most
    if path.suffix.lower() in (".png", ".gif") and count > most:
        raise InputError(f"One picture holds at most {most:,} of them. Use {endings[0]} for more.")


def write_own_samples(path: Path, samples: Array, encoding: Encoding, seed: int) -> None:
    """Writes what a module's `sample` has given."""
    ending = path.suffix.lower()
    if ending == ".npy":
        with path.open("wb") as file:
            np.save(file, samples, allow_pickle=False)
    elif ending == ".png" and (picture := picture_of(samples, encoding)):
        picture.save(path)
    elif (
        ending != ".png" and isinstance(encoding, TableEncoding) and are_examples(samples, encoding)
    ):
        cells = encoding.decode(samples, None, np.random.default_rng(seed))
        write_rows(path, encoding, with_made_up(encoding, [cells], seed))
    elif ending != ".png" and samples.ndim == 2:
        columns = [Column(name=f"x{n}", type="numeric") for n in range(samples.shape[1])]
        cells = {column.name: values for column, values in zip(columns, samples.T, strict=True)}
        write_rows(path, TableEncoding(shape=[len(columns)], columns=columns), [cells])
    else:
        raise InputError(
            f"Samples of the shape {samples.shape[1:]} cannot be saved as `{ending}`. Use `.npy`."
        )


def write_samples(
    path: Path, sampler: Sampler, count: int, seed: int, labels: Array | None = None
) -> Array | None:
    """Draws `count` images or points and writes them to `path`.

    Returns their classes if the job is conditional and the file is an `.npy`, which cannot hold
    them.
    """
    encoding, ending, chosen = sampler.encoding, path.suffix.lower(), []
    chunks = sampler.chunks(count, seed, labels)
    if ending == ".png":
        samples = sampler.draw(count, seed, labels).samples
        pictures.draw(encoding.as_examples(samples), encoding).save(path)
    elif ending == ".npy":
        chosen = write_array(path, chunks, (count, *encoding.shape))
    else:
        columns = [Column(name=f"x{n}", type="numeric") for n in range(encoding.shape[0])]
        columns += [Column(name="label", type="categorical")] if encoding.classes else []
        names, classes = [c.name for c in columns], np.array(list(encoding.classes), object)
        cells = (
            [*chunk.samples.T, *([] if chunk.labels is None else [classes[chunk.labels]])]
            for chunk in chunks
        )
        table = TableEncoding(shape=encoding.shape, columns=columns)
        write_rows(path, table, (dict(zip(names, found, strict=True)) for found in cells))
    return np.array(list(encoding.classes))[np.concatenate(chosen)] if chosen else None


def write_array(path: Path, chunks: Iterable[Samples], shape: tuple[int, ...]) -> list[Array]:
    """Returns each chunk's class indices, if it has any."""
    labels = []
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": False, "shape": shape}
        )
        for chunk in chunks:
            file.write(chunk.samples.astype("<f4").tobytes())
            labels += [] if chunk.labels is None else [chunk.labels]
    return labels
