"""Uploads what a spec names on the client's machine, and puts the uploads' ids in its place."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ._connection import Connection
from ._files import describe_stream
from ._frames import with_data
from ._spec import parse_spec
from ._spec.documents import read_document
from ._spec.sweeps import Grid
from ._spec.uploads import PLACES, anchored, with_sources
from ._uploads import Progress, packed, watched
from .errors import ApiError, GradrailError
from .resources import Dataset

SpecSource = Mapping[str, Any] | str | os.PathLike[str]


@dataclass(frozen=True)
class Uploader:
    server: Connection
    progress: Progress | None

    def upload(self, path: Path, field: str = "data.path") -> Dataset:
        progress = self.progress or (lambda *_: None)
        with packed(path, progress, field) as (name, file):
            info = describe_stream(file)
            # under a new name it is uploaded again, so that messages use that name
            with suppress(ApiError):
                answer = self.server.send("GET", f"/datasets/{info.sha256}")
                if (known := Dataset.model_validate_json(answer.content)).filename == name:
                    return known
            answer = self.server.upload("/datasets", name, watched(file, info.size, progress))
        dataset = Dataset.model_validate_json(answer.content)
        if dataset.id != info.sha256:
            raise GradrailError(f"{path} changed while it was uploaded. Try again.")
        return dataset

    def spec(self, spec: SpecSource, data: Any = None) -> Mapping[str, Any]:
        document = _read(spec)

        def uploaded(field: str, path: str) -> dict[str, str]:
            parse_spec(document)  # so that a mistake is found before a long upload
            return {"dataset": self.upload(Path(path), field).id}

        with TemporaryDirectory() as folder:
            if data is not None:
                document = with_data(document, data, Path(folder))
            return with_sources(document, uploaded)

    def sweep(self, spec: SpecSource, grid: Grid, data: Any = None) -> dict[str, Any]:
        sweep = {field: [*values] for field, values in grid.items()}
        for field in sweep.keys() & {".".join([*place, "path"]) for place in PLACES.values()}:
            ids = [self.upload(Path(path), field).id for path in sweep.pop(field)]
            sweep[field.replace("path", "dataset")] = ids
        return {"spec": self.spec(spec, data), "sweep": sweep}

    def search(
        self, spec: SpecSource, settings: Mapping[str, Any], data: Any = None
    ) -> dict[str, Any]:
        """Those of the `settings` that are not None replace what the spec has under `search`."""
        document = _read(spec)
        written = document.pop("search", None) or {}
        given = {field: value for field, value in settings.items() if value is not None}
        search = written | given if isinstance(written, dict) else written
        return {"spec": self.spec(document, data), "search": search}


def _read(spec: SpecSource) -> dict[str, Any]:
    if isinstance(spec, Mapping):
        return anchored(dict(spec), Path())
    return anchored(read_document(Path(spec)), Path(spec).parent)
