"""DataFrames and arrays as files to upload, and results as DataFrames and arrays.

The libraries are imported when they are needed, since they are slow to load and pandas is optional.
"""

import os
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from ._spec.data import SOURCES
from ._spec.uploads import section_at
from ._spec.wgan import is_gan
from .errors import GradrailError, SpecError

_LONGEST_PATH = 1000


def pandas() -> Any:
    try:
        return import_module("pandas")
    except ImportError:
        raise GradrailError("A DataFrame needs pandas. Run `pip install pandas`.") from None


def with_data(document: Mapping[str, Any], data: Any, folder: Path) -> dict[str, Any]:
    """Returns the spec with `data` in place of its own source, saved in `folder` if need be."""
    section = {k: v for k, v in section_at(document, ("data",)).items() if k not in SOURCES}
    if isinstance(data, tuple):
        path, named = _stored_pair(data, folder, section.get("label"))
        conditional = {"conditional": True} if is_gan(document.get("task")) else {}
        section = conditional | section | named
    else:
        path = stored(data, folder)
    return {**document, "data": section | {"path": str(path)}}


def stored(data: Any, folder: Path, *, as_array: bool = False) -> Path:
    """Returns a file of the data. With `as_array`, a DataFrame is taken for its values."""
    if isinstance(data, str) and ("\n" in data or len(data) > _LONGEST_PATH):
        (path := folder / "text.txt").write_bytes(data.encode(errors="replace"))
        return path
    if isinstance(data, str | os.PathLike):
        return Path(data).expanduser()
    if isinstance(data, Sequence) and data and isinstance(data[0], Mapping):
        data = pandas().DataFrame(data)
    if _is_frame(data) and not as_array:
        return _stored_frame(data, folder)
    import numpy as np

    np.save(path := folder / "array.npy", _as_numbers(data), allow_pickle=False)
    return path


def read_frame(path: Path) -> Any:
    """Returns an `.npy` file as an array, and a Parquet file as a DataFrame."""
    import numpy as np

    return np.load(path) if path.suffix == ".npy" else pandas().read_parquet(path)


def read_predictions(path: Path, data: Any) -> Any:
    """For an array, returns one of classes or values. For a DataFrame, one with the same index."""
    if path.suffix == ".npy":
        values = read_frame(path)
        return values[:, 0] if values.shape[1:] == (1,) else values
    if hasattr(data, "shape") and not _is_frame(data):
        import pyarrow.parquet as pq

        return pq.read_table(path)["predicted"].to_numpy()
    frame = read_frame(path).drop(columns="example", errors="ignore")
    return frame.set_axis(data.index) if _is_frame(data) else frame


def _is_frame(data: Any) -> bool:
    return hasattr(data, "iloc") and hasattr(data, "columns")


def _stored_pair(pair: tuple[Any, ...], folder: Path, label: Any) -> tuple[Path, dict[str, Any]]:
    """Returns a file of examples and labels, and the fields of `data` that say which is which."""
    import numpy as np

    if len(pair) != 2 or not all(hasattr(part, "__len__") for part in pair):
        raise SpecError.at("data", "a tuple must be a pair of examples and their labels.")
    examples, labels = pair
    if len(examples) != len(labels):
        raise SpecError.at("data", f"has {len(examples):,} examples and {len(labels):,} labels.")
    if not _is_frame(examples):
        values = np.asarray(labels)
        if values.dtype == object:
            if pandas().isna(values).any():
                raise SpecError.at("data", "some labels are missing. Leave those examples out.")
            values = np.array(values.tolist())
        np.savez(path := folder / "arrays.npz", x=_as_numbers(examples), y=values)
        return path, {"feature": "x", "label": "y"}
    given = pandas().DataFrame(labels)
    if hasattr(labels, "iloc") and not labels.index.equals(examples.index):
        raise SpecError.at("data", "the examples and their labels have different indexes.")
    if [*given.columns] == [*range(count := given.shape[1])]:  # they have no names
        given.columns = [f"label_{n}" for n in range(count)] if count > 1 else [label or "label"]
    if repeated := [name for name in given.columns if name in examples.columns]:
        raise SpecError.at("data", f"the examples hold the label `{repeated[0]}` too. Drop it.")
    frame = pandas().concat([examples, given.set_axis(examples.index)], axis=1)
    names = [*map(str, given.columns)]
    return _stored_frame(frame, folder), {"label": names if count > 1 else names[0]}


def _stored_frame(frame: Any, folder: Path) -> Path:
    import pyarrow as pa
    import pyarrow.parquet as pq

    if frame.empty:
        raise SpecError.at("data", "the DataFrame is empty.")
    if frame.columns.nlevels > 1:
        raise SpecError.at("data", "the DataFrame has several levels of column names. Join them.")
    if len({type(name) for name in frame.columns}) > 1:
        frame = frame.rename(columns=str)
    if frame.columns.has_duplicates:
        name = frame.columns[frame.columns.duplicated()][0]
        raise SpecError.at("data", f"the DataFrame has several columns named `{name}`. Rename one.")
    for name in frame.columns[frame.dtypes == object]:  # noqa: E721
        try:
            pa.array(frame[name], from_pandas=True)
        except (pa.ArrowException, OverflowError):  # it mixes types, as a CSV file's column may
            frame = frame.astype({name: "string"})
    try:
        pq.write_table(pa.Table.from_pandas(frame), path := folder / "DataFrame.parquet")
    except (pa.ArrowException, TypeError) as error:
        raise SpecError.at("data", f"the DataFrame cannot be stored: {error.args[-1]}") from None
    return path


def _as_numbers(data: Any) -> Any:
    import numpy as np

    try:
        array = np.asarray(data)
        array = array.astype(np.float32) if array.dtype == object and array.ndim else array
    except (ValueError, TypeError):
        array = np.asarray(None)
    if not array.ndim or array.dtype.kind not in "buif":
        raise SpecError.at(
            "data",
            f"a {type(data).__name__} of this kind cannot be used. Give a pandas DataFrame, an "
            "array of numbers, a tuple of examples and labels, a text or a path.",
        )
    return array
