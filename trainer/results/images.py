"""Writes a GAN's images as a sheet, an animation, or a zip with a picture file for each."""

import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from zipfile import ZipFile, ZipInfo

import numpy as np
from PIL import Image

from gradrail._orders import SampleOrder

from ..data.encoding import Array, Pixels
from . import pictures
from .files import write_array
from .sampler import Latents, Sampler, Samples

# A walk of up to this many frames is one strip. A longer one has a stop in each row.
_LONGEST_STRIP, _FRAMES_IN_A_ROW = 16, 10
_FRAME_MS, _ANIMATION_SIDE = 80, 128


def write_images(order: SampleOrder, sampler: Sampler, labels: Array | None) -> None:
    pixels, count, ending = sampler.encoding, order.count, order.out.suffix.lower()
    assert isinstance(pixels, Pixels)
    across = count if count <= _LONGEST_STRIP else _FRAMES_IN_A_ROW
    latents = Latents(order.truncation, (1 + math.ceil(count / across)) * order.interpolate)
    chunks = sampler.chunks(count, order.seed, labels, latents)
    if ending == ".npy":
        write_array(order.out, chunks, (count, *pixels.shape))
    elif ending == ".zip":
        _write_files(order.out, chunks, pixels)
    elif ending == ".gif":
        _write_animation(order.out, [picture for picture, _ in _each(chunks, pixels)])
    else:
        images = np.concatenate([chunk.samples for chunk in chunks])
        pictures.grid(images, pixels, across if order.interpolate else None).save(order.out)


def _write_files(path: Path, chunks: Iterable[Samples], pixels: Pixels) -> None:
    endings = [f"-{re.sub(r'[^A-Za-z0-9]+', '_', name)[:40]}" for name in pixels.classes]
    with ZipFile(path, "w") as archive:
        for number, (picture, label) in enumerate(_each(chunks, pixels)):
            name = f"{number:07}{'' if label is None else endings[label]}.png"
            with archive.open(ZipInfo(name), "w") as file:
                picture.save(file, "png")


def _write_animation(path: Path, frames: list[Image.Image]) -> None:
    """It plays forwards and then backwards, so that it repeats with no jump."""
    zoom = max(_ANIMATION_SIDE // max(frames[0].size), 1)
    size = frames[0].width * zoom, frames[0].height * zoom
    first, *rest = (frame.convert("RGB").resize(size, Image.Resampling.NEAREST) for frame in frames)
    first.save(path, save_all=True, append_images=rest + rest[-2::-1], duration=_FRAME_MS, loop=0)


def _each(chunks: Iterable[Samples], pixels: Pixels) -> Iterator[tuple[Image.Image, int | None]]:
    for chunk in chunks:
        for place, image in enumerate(pixels.as_bytes(chunk.samples)):
            picture = Image.fromarray(image[..., 0] if image.shape[2] == 1 else image)
            yield picture, None if chunk.labels is None else chunk.labels[place]
