"""Says how a job would read a table, for `gradrail init`. It needs no TensorFlow."""

import io
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

from gradrail._protocol import TablePreview, WorkerConfig
from gradrail._spec import Spec

from ...errors import InputError
from ..labels import config_for
from ..loading import load
from .layout import Purpose
from .loading import read_table
from .survey import describe
from .table import TableEncoding


def preview(spec: Spec, path: Path, name: str) -> TablePreview:
    rows = partial(read_table, purpose=Purpose(makes_rows=spec.makes_rows))
    try:
        with redirect_stdout(io.StringIO()) as log:
            data = load(config_for(spec), WorkerConfig(), path, name, rows)
    except InputError as error:
        return TablePreview(problems=str(error))
    table = data.encoding
    assert isinstance(table, TableEncoding)
    skipped = [
        line for line in log.getvalue().splitlines() if line.startswith(("Left out", "Row "))
    ]
    return TablePreview(
        columns=[
            (it.name, describe(it), it.why + "; rare ones are left out" * bool(it.replaced_rows))
            for it in table.columns
        ],
        rules=[rule.text for rule in table.rules],
        warnings=[*skipped, *data.warnings],
    )
