"""Builds the networks of a user's module."""

import inspect
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from gradrail._spec import Spec

from ..core.keras_internals import fresh_layer_names
from ..data.encoding import Batch, Encoding
from ..data.text import Tokens
from ..errors import InputError
from ..user_code.mistakes import describe
from ..user_code.module import UserModule
from .layers import disable_cudnn, dtype_policy

_TRIAL_EXAMPLES = 5


def build_gan_network(
    role: str, module: UserModule, latent: int, data: Encoding, seed: int, precision: str
) -> keras.Model:
    """`role` is `generator` or `critic`."""
    title, function = f"The {role} of `{module.name}`", module.require(role, ["shape"])
    given: dict[str, Any] = {"shape": tuple(data.shape)}
    given |= {"latent": latent} if role == "generator" else {}
    given |= {"classes": len(data.classes)} if data.classes else {}
    given = module.options_for(function) | given
    try:
        inspect.signature(function).bind(**given)
    except TypeError as error:
        raise InputError(f"{title} cannot be called with {', '.join(given)}: {error}.") from None

    with _building(role, seed, precision):
        model = _checked(function(**given), title)
        batch = gan_trial_batch(role, latent, data, _TRIAL_EXAMPLES, np.random.default_rng(0))
        found = model(gan_inputs(as_tensors(batch)))  # which may build further layers
    check_outputs(found, [tuple(data.shape)] if role == "generator" else [(), (1,)], title)
    return _trainable(model, title)


def gan_trial_batch(
    role: str, latent: int, data: Encoding, count: int, random: np.random.Generator
) -> Batch:
    shape, classes = [latent] if role == "generator" else data.shape, len(data.classes)
    batch = {"examples": random.standard_normal((count, *shape), np.float32)}
    if classes:
        batch["labels"] = np.eye(classes, dtype=np.float32)[np.arange(count) % classes]
    return batch


def gan_inputs(batch: Batch) -> Any:
    return [batch["examples"], batch["labels"]] if "labels" in batch else batch["examples"]


def build_model(module: UserModule, spec: Spec, data: Encoding, precision: str) -> keras.Model:
    """Calls the module's `model`, for any task but `wgan`."""
    title = f"The model of `{module.name}`"
    batch = as_tensors(data.trial_batch(_TRIAL_EXAMPLES, np.random.default_rng(0)))
    inputs, labels = model_arguments(spec, data, batch)
    shape = tree.map_structure(lambda rows: tuple(rows.shape[1:]), inputs)
    with _building("model", spec.seed, precision):
        if spec.task == "custom":
            model = _checked(module.function("model", "shape")(shape), title)
            loss = module.function("loss", "model", "inputs", "labels")
            with keras.StatelessScope():  # the loss may ask for training mode
                loss(model, inputs, labels)
            model.built = True  # the loss may have called only its parts
        else:
            make = module.function("model", "shape", "outputs")
            model = _checked(make(shape, count_outputs(data)), title)
            model(inputs)
    if type(model).train_step is not keras.Model.train_step:
        print(f"{title} has a `train_step`, which is not run. `loss` takes its place.")
    return _trainable(model, title)


def model_arguments(spec: Spec, data: Encoding, batch: Batch) -> tuple[Any, Any]:
    """Returns the inputs and labels that a user's model and loss get."""
    inputs, labels = data.inputs_of(batch), data.labels_of(batch)
    if spec.task == "language_model" and labels is None:
        return inputs[:, :-1], inputs[:, 1:]
    return inputs, labels


def count_outputs(data: Encoding) -> int:
    return data.size if isinstance(data, Tokens) else len(data.targets or data.classes)


def check_outputs(found: Any, wanted: list[tuple[int, ...]], title: str) -> None:
    """`wanted` are the shapes that one example's outputs may have, the usual one last."""
    if not ops.is_tensor(found) or tuple(found.shape[1:]) not in wanted:
        shape = tuple(found.shape[1:]) if ops.is_tensor(found) else "several tensors"
        raise InputError(
            f"{title} gives {shape} for an example, and should give {wanted[-1]}. Change its last "
            "layer."
        )


def load_weights(model: keras.Model, file: Path) -> None:
    """Reads only arrays, from a `.keras` or a `.weights.h5` file. Keras goes by the extension."""
    with TemporaryDirectory() as folder:
        link = Path(folder, "start.keras" if zipfile.is_zipfile(file) else "start.weights.h5")
        link.symlink_to(file.resolve())
        try:
            model.load_weights(link)
        except (OSError, ValueError, KeyError, zipfile.BadZipFile) as error:
            raise InputError(
                f"model.weights: the file is damaged, or does not fit the model. {describe(error)} "
                "Save it from a model with the same layers."
            ) from None


def as_tensors(arrays: Any) -> Any:
    return tree.map_structure(ops.convert_to_tensor, arrays)


@contextmanager
def _building(role: str, seed: int, precision: str) -> Iterator[None]:
    """The same seed gives the same first and frozen weights, under the same names."""
    keras.utils.set_random_seed(int(np.random.default_rng([seed, len(role)]).integers(2**31)))
    keras.config.set_dtype_policy(dtype_policy(precision))
    try:
        with fresh_layer_names():
            yield
    finally:
        keras.config.set_dtype_policy("float32")


def _checked(model: Any, title: str) -> keras.Model:
    if not isinstance(model, keras.Model):
        raise InputError(
            f"{title} is a {type(model).__name__}, and not a `keras.Model`. Return one, such as "
            "`keras.Sequential([...])`."
        )
    disable_cudnn(model)
    return model


def _trainable(model: keras.Model, title: str) -> keras.Model:
    disable_cudnn(model)  # it may have made further layers
    if not model.trainable_variables:
        raise InputError(f"{title} has no weights to train.")
    return model
