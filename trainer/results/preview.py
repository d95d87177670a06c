"""Says how a job would read its data, before there is a job. It needs no TensorFlow."""

import base64
import io
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from gradrail._orders import PreviewOrder
from gradrail._protocol import WorkerConfig
from gradrail._spec import Spec, parse_spec
from gradrail._spec.uploads import DATASET_FILE
from gradrail.resources import ColumnPreview, DataPreview

from ..data.dataset import Dataset
from ..data.loading import table_in
from ..data.locations import Listing
from ..data.records.formatting import Example, Formatter
from ..data.records.packing import Sequences
from ..data.sources import load_for_job
from ..data.tables.files import read_columns
from ..data.tables.layout import Purpose
from ..data.tables.survey import describe
from ..data.tables.table import TableEncoding
from ..data.text import Tokens
from ..errors import InputError
from . import pictures

_ROWS, _CELL_CHARACTERS = 5, 100
_PICTURED = {"images": 25, "points": 2000}


def write_preview(order: PreviewOrder) -> None:
    name = order.filenames.get(DATASET_FILE, "")
    order.out.write_text(
        preview(parse_spec(order.spec), order.data, name, order.worker_config).model_dump_json(),
        "utf-8",
    )


def preview(
    spec: Spec, path: Path | None, name: str, worker_config: WorkerConfig | None = None
) -> DataPreview:
    """`path` is the upload, which has the user's `name`. Built-in data has none."""
    found = DataPreview(kind=str(spec.data.kind))
    try:
        if path and spec.data.kind == "table":
            found.columns = _as_written(spec, path, name)
        with TemporaryDirectory() as folder, redirect_stdout(io.StringIO()) as log:
            if path:
                Path(folder, DATASET_FILE).symlink_to(path.resolve())
            data = load_for_job(
                spec, worker_config or WorkerConfig(), Path(folder), {DATASET_FILE: name}
            )
            _show_examples(found, data)
    except InputError as error:
        found.problems = str(error)
        return found
    skipped = [it for it in log.getvalue().splitlines() if it.startswith(("Left out", "Row "))]
    found.examples, found.classes = len(data.examples), [*data.encoding.classes]
    found.warnings = [*skipped, *data.warnings]
    return found


def _as_written(spec: Spec, path: Path, name: str) -> list[ColumnPreview]:
    """These are read first, so that a table with a mistake in it can still be shown."""
    with Listing.of_file(path, name).open(0) as file, redirect_stdout(io.StringIO()):
        table = read_columns(table_in(file), spec.data, Purpose(makes_rows=spec.makes_rows))
    return [
        ColumnPreview(name=it.name, cells=[text[:_CELL_CHARACTERS] for text in it.texts[:_ROWS]])
        for it in table
    ]


def _marked(example: Example, formatter: Formatter) -> str:
    """Returns the example as the model sees it, with what it is to learn between ⟦ and ⟧."""
    edges = np.flatnonzero(np.diff(example.is_scored)) + 1
    parts = zip(np.split(example.tokens, edges), np.split(example.is_scored, edges), strict=True)
    texts = ((formatter.tokenizer.decode(tokens.tolist()), marks[0]) for tokens, marks in parts)
    return "".join(f"⟦{text}⟧" if is_scored else text for text, is_scored in texts)


def _show_examples(found: DataPreview, data: Dataset) -> None:
    encoding, random = data.encoding, np.random.default_rng(0)
    if isinstance(encoding, TableEncoding):
        found.rules = [rule.text for rule in encoding.rules]
        targets = {it.name for it in encoding.targets}
        for shown in found.columns:
            if column := encoding.by_name.get(shown.name):
                shown.type = describe(column)
                shown.why = column.why + "; rare ones are left out" * bool(column.replaced_rows)
            elif shown.name in targets:
                shown.type, shown.why = "numeric", "the label"
            else:
                shown.type, shown.why = "ignore", "left out"
    elif data.formatter and isinstance(data.examples, Sequences):
        found.text = _marked(
            data.examples.examples[int(data.examples.sizes.astype(bool).argmax())], data.formatter
        )
    elif isinstance(encoding, Tokens):
        found.text = encoding.detokenise(data.take(np.arange(1), random)[0].tolist())
    else:
        found.shape = encoding.shape
        some = data.take(random.permutation(data.training)[: _PICTURED[encoding.kind]], random)
        pictures.draw(some, encoding).save(content := io.BytesIO(), "PNG")
        found.picture = base64.b64encode(content.getvalue()).decode()
