"""Data sets of images that are decoded once and held in memory."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from gradrail._spec.data import Data

from .. import outliers
from ..archives import Archive
from ..dataset import Dataset, Examples, kept_indices
from ..encoding import Array, Pixels
from ..labels import Labels
from .decoding import ImageInfo, inspect_image
from .folders import labels_of_pictures, pictures_among
from .framing import Frame

_LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)
_NAMES_AT_ONCE = 1024


def from_archive(archive: Archive, config: Data) -> Dataset:
    names, labels = pictures_among(archive.names, archive.name), None
    if config.conditional:
        labels = labels_of_pictures(
            names, archive.names, lambda name: nullcontext(archive.open(name)), archive.name, config
        )
    frame = Frame.around([inspect_image(name, archive.read(name)) for name in names], config)
    images = frame.empty(len(names))
    with ThreadPoolExecutor() as pool:  # Pillow releases the GIL while it decodes
        for start in range(0, len(names), _NAMES_AT_ONCE):
            some = names[start : start + _NAMES_AT_ONCE]
            images[start : start + len(some)] = list(
                pool.map(lambda name: frame.read(name, archive.read(name)), some)
            )
    return replace(image_set(images, frame, labels), names=names, locate=names.__getitem__)


def from_array(images: Array, labels: Labels | None, source: str, config: Data) -> Dataset:
    """Returns a data set of the images in an array.

    An array does not declare its range, so its lowest value is taken as black and its highest as
    white, apart from any strays.
    """
    kept = kept_indices(len(images), config.exclude, source)
    lowest, highest = images.min(axis=(1, 2, 3))[kept], images.max(axis=(1, 2, 3))[kept]
    black, white, limits = float(lowest.min()), float(highest.max()), None
    far_out = outliers.in_images(lowest, highest, kept)
    if far_out and far_out.are_strays:
        black, white = limits = far_out.low, far_out.high
    if config.channels not in (None, images.shape[3]):
        colour = images[..., :3] if images.shape[3] > 1 else images.repeat(3, axis=3)
        images = colour @ _LUMA if config.channels == 1 else colour
    count, height, width, channels = images.shape
    config = config.model_copy(update={"channels": channels})
    frame = Frame.around([ImageInfo(height, width, channels == 1, -1)], config)
    if images.shape[1:] != frame.stored_shape:
        given, images = images, frame.empty(count, images.dtype)
        for index, image in enumerate(given):
            images[index] = frame.fit(image)
    data = image_set(images, frame, labels, (black, white))
    return replace(data, outliers=[far_out] if far_out else [], limits=limits)


def image_set(
    images: Examples, frame: Frame, labels: Labels | None, levels: tuple[float, float] | None = None
) -> Dataset:
    black, white = levels or (0, frame.peak if frame.peak > 0 else 255)
    classes = labels.classes if labels else {}
    encoding = Pixels(shape=frame.shape, black=black, white=white, classes=classes)
    return Dataset(images, encoding, labels.values if labels else None, augment=frame.augment)
