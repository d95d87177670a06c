"""Exports a model as a SavedModel or as ONNX. Each export is run before it is handed over."""

import json
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import tensorflow as tf

from ...errors import InputError
from ...failures import summary
from ..interface import Servable

_OPSET = 18
_TOLERANCE = 1e-3


def export(model: Servable, path: Path) -> None:
    signature = {
        name: tf.TensorSpec(
            (None, *it.shape[1:]), tf.string if it.dtype == object else it.dtype, name
        )
        for name, it in model.trial.items()
    }
    tables = {name: _index_table(values) for name, values in model.categories.items()}

    def serve(inputs: Mapping[str, Any]) -> dict[str, Any]:
        codes = {name: tf.cast(it.lookup(inputs[name]), tf.int32) for name, it in tables.items()}
        return {model.output: model.function({**inputs, **codes})}

    expected, again = (serve(_as_tensors(model.trial))[model.output].numpy() for _ in range(2))
    traced = tf.function(serve, autograph=False).get_concrete_function(signature)
    root = tf.Module()
    root.tables, root.weights = tables, list(traced.variables)
    with TemporaryDirectory(dir=path.parent) as name:
        tf.saved_model.save(root, name, signatures=traced)
        write = _write_onnx if path.suffix == ".onnx" else _write_saved_model
        found = write(model, Path(name), path)
    # Of a model that draws random numbers when it predicts, only the shape can be checked.
    is_random = not np.array_equal(expected, again, equal_nan=True)
    margin = np.inf if is_random else _TOLERANCE * np.abs(np.nan_to_num(expected)).max()
    if (
        found.shape != expected.shape
        or (np.abs(found - expected) > margin).any()
        or (np.isnan(found) != np.isnan(expected)).any()
    ):
        raise InputError("The export does not give the model's own outputs, so it is withheld.")


def _index_table(values: list[str]) -> Any:
    indices = tf.range(len(values), dtype=tf.int64)
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(values, indices), -1)


def _as_tensors(arrays: Mapping[str, Any]) -> dict[str, Any]:
    return {name: tf.constant(array) for name, array in arrays.items()}


def _write_saved_model(model: Servable, folder: Path, path: Path) -> Any:
    """Returns the export's outputs for the trial inputs, as `_write_onnx` does."""
    (extra := folder / "assets.extra").mkdir()
    (extra / "gradrail.json").write_text(json.dumps(model.about, indent=1))
    Path(shutil.make_archive(str(path.with_suffix("")), "zip", folder)).replace(path)
    loaded = tf.saved_model.load(str(folder))
    serve: Callable[..., Any] = loaded.signatures["serving_default"]
    return serve(**_as_tensors(model.trial))[model.output].numpy()


def _write_onnx(model: Servable, folder: Path, path: Path) -> Any:
    if not (find_spec("tf2onnx") and find_spec("onnxruntime")):
        raise InputError(
            "ONNX needs an extra where the model runs. In Gradrail's folder, run "
            '`pip install ".[onnx]"`.'
        )
    import onnx
    import onnxruntime

    options = ["--saved-model", folder, "--output", path, "--opset", str(_OPSET)]
    command = [sys.executable, "-P", "-m", "tf2onnx.convert", *map(str, options)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    # tf2onnx leaves an operation that it does not know in the file, and only logs it.
    if unknown := sorted(
        {*re.findall(r"op \[.*: (\w+)\] is not supported", done.stderr)} - {"Erfc"}
    ):
        raise _inexpressible(f"it has no {', '.join(unknown)}")
    if done.returncode:
        raise _inexpressible(done.stderr.strip().rpartition("\n")[2][:300])
    _expand_erfc((converted := onnx.load(path)).graph)
    onnx.helper.set_model_props(converted, {"gradrail": json.dumps(model.about)})
    onnx.save(converted, path)
    try:
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        given = {it.name: model.trial[it.name] for it in session.get_inputs()}
        return session.run([model.output], given)[0]
    except Exception as error:  # its exceptions have no base class of their own
        raise _inexpressible(summary(error)) from error


def _expand_erfc(graph: Any) -> None:
    """TensorFlow's GELU uses `erfc`, which ONNX lacks. It is `1 - erf`."""
    from onnx.helper import make_node

    nodes = []
    for node in graph.node:
        if node.op_type != "Erfc":
            nodes.append(node)
            continue
        erf, float_one, one = (f"{node.output[0]}/{part}" for part in ("erf", "float_one", "one"))
        nodes += [
            make_node("Erf", node.input, [erf]),
            make_node("Constant", [], [float_one], value_float=1.0),
            make_node("CastLike", [float_one, erf], [one]),
            make_node("Sub", [one, erf], node.output),
        ]
    graph.ClearField("node")
    graph.node.extend(nodes)


def _inexpressible(cause: str) -> InputError:
    return InputError(f"ONNX cannot express this model ({cause}). Export it as `savedmodel`.")
