"""What a custom task shows: the samples of its module's `sample`, or else its reconstructions."""

import io
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from keras import ops
from PIL import Image

from ..core.example_rng import fixed_seeds
from ..core.state import ModelVariables
from ..core.stateless import StatelessModel
from ..data.encoding import Array, Encoding, Pixels, Points
from ..data.own import seeded
from ..data.tables.table import TableEncoding
from ..errors import InputError
from ..user_code.module import UserModule
from . import pictures

_CHUNK = 256
Shown = tuple[Image.Image | None, dict[str, bytes]]


class OwnSampler(NamedTuple):
    function: Callable[..., Any]
    model: StatelessModel
    encoding: Encoding

    @classmethod
    def of(cls, module: UserModule, model: StatelessModel, data: Encoding) -> "OwnSampler | None":
        has_one = module.has("sample")
        return cls(module.function("sample", "model", "n"), model, data) if has_one else None

    def draw(self, variables: ModelVariables, count: int, seed: int) -> Array:
        """Samples that have the examples' shape are returned in the data's own units."""
        sizes = {start: min(_CHUNK, count - start) for start in range(0, count, _CHUNK)}
        found = np.concatenate([self._chunk(variables, n, seed, at) for at, n in sizes.items()])
        scale, offset = self.encoding.scale_and_offset
        is_scaled = isinstance(self.encoding, Pixels | Points) and are_examples(
            found, self.encoding
        )
        return (found * np.array(scale) + offset).astype(np.float32) if is_scaled else found

    def _chunk(self, variables: ModelVariables, count: int, *key: int) -> Array:
        function = partial(self.function, self.model.keras_model, count)
        with seeded(sum(key)):
            made = self.model.run(variables, function, fixed_seeds(count, *key), training=False)
        is_array = ops.is_tensor(made.outputs) or isinstance(made.outputs, np.ndarray)
        if not is_array or tuple(made.outputs.shape[:1]) != (count,):
            what = f"shape {tuple(made.outputs.shape)}" if is_array else type(made.outputs).__name__
            raise InputError(
                f"`sample` returns a {what} for n = {count}. Return one array, with the samples "
                "along its first axis."
            )
        return np.asarray(ops.convert_to_numpy(made.outputs))


def are_examples(samples: Array, encoding: Encoding) -> bool:
    return [*samples.shape[1:]] == encoding.shape


def picture_of(samples: Array, encoding: Encoding) -> Image.Image | None:
    """Returns None unless the samples look like images, points or the table's rows."""
    if isinstance(encoding, TableEncoding) and are_examples(samples, encoding):
        cells = encoding.decode(samples, None, np.random.default_rng(0))
        return pictures.draw(encoding.as_examples(cells), encoding)
    if isinstance(encoding, Pixels) and are_examples(samples, encoding):
        return pictures.draw(samples, encoding)
    if samples.ndim == 2:
        return pictures.draw(samples, Points(shape=[samples.shape[1]], scale=[], offset=[]))
    images = samples[..., None] if samples.ndim == 3 else samples
    if images.shape[3:] not in [(1,), (3,), (4,)]:
        return None
    black, white = np.quantile(np.nan_to_num(images).astype(np.float64), [0.005, 0.995])
    levels = Pixels(shape=[*images.shape[1:]], black=black, white=max(white, black + 1e-9))
    return pictures.draw(images, levels)


def sample_files(samples: Array, encoding: Encoding) -> Shown:
    np.save(content := io.BytesIO(), samples, allow_pickle=False)
    picture = picture_of(samples, encoding)
    return picture, {"samples.npy": content.getvalue(), **_as_file(picture)}


def reconstructions(
    model: StatelessModel,
    variables: ModelVariables,
    encoding: Encoding,
    unseen: tuple[Array, Array | None] | None,
) -> Shown:
    """If the model turns an image into an image, shows held-out ones, each beside its output."""
    shapes = [getattr(model.keras_model, f"{end}_shape", None) for end in ("input", "output")]
    is_alike = all(isinstance(it, tuple) and [*it[1:]] == encoding.shape for it in shapes)
    if not (unseen and isinstance(encoding, Pixels) and is_alike):
        return None, {}
    images = unseen[0][: len(unseen[0]) // 2 or 1]
    inputs = encoding.encode(images, np.random.default_rng(0))
    function = partial(model.keras_model, inputs)
    made = model.run(variables, function, fixed_seeds(len(images), 0), training=False).outputs
    scale, offset = encoding.scale_and_offset
    pairs = np.stack([images, ops.convert_to_numpy(ops.cast(made, "float32")) * scale + offset], 1)
    picture = pictures.draw(pairs.reshape(-1, *encoding.shape), encoding)
    return picture, _as_file(picture)


def _as_file(picture: Image.Image | None) -> dict[str, bytes]:
    if not picture:
        return {}
    picture.save(content := io.BytesIO(), "PNG")
    return {"samples.png": content.getvalue()}
