"""The files of a pretrained model, from the hub or from an upload.

Only JSON, a chat template and safetensors are read: never a pickle, and never code.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import Any

import ml_dtypes  # noqa: F401 (it gives NumPy the type bfloat16)
from pydantic_core import from_json
from safetensors import SafetensorError, safe_open

from gradrail._protocol import HUB_FILES, HUB_WEIGHTS_FILE, WorkerConfig
from gradrail._spec.needs import Needs, unprovided
from gradrail._spec.pretrained import PretrainedUse

from ..errors import InputError
from .archives import Archive, File
from .encoding import Array

_INDEX_FILE = f"{HUB_WEIGHTS_FILE}.index.json"
_FLOATS = ("F32", "BF16", "F16", "F64")


class PretrainedFiles:
    def __init__(
        self,
        title: str,
        fetch: Callable[[Sequence[str]], Path],
        commit: str | None = None,
        cache: Path | None = None,
    ) -> None:
        """`fetch` returns a folder with those of the named files that exist. `title` is the
        model's name in messages, and `commit` its revision if it is from the hub. What is computed
        with the model may be kept in the folder `cache`."""
        self.title, self._fetch, self.commit, self.cache = title, fetch, commit, cache
        self.folder = fetch([*HUB_FILES, _INDEX_FILE])

    def text(self, name: str) -> str | None:
        try:
            return (self.folder / name).read_text("utf-8-sig")
        except FileNotFoundError:
            return None
        except UnicodeError:
            raise self.problem(f"has a {name} that is not UTF-8 text.") from None

    def settings(self, name: str) -> dict[str, Any]:
        """Returns a JSON file's object, or an empty one if there is no such file."""
        try:
            found = from_json(self.text(name) or "{}")
        except ValueError as error:
            raise self.problem(f"has a damaged {name} ({error}).") from None
        if not isinstance(found, dict):
            raise self.problem(f"has a {name} that is not a JSON object.")
        return found

    def problem(self, complaint: str) -> InputError:
        return InputError(f"The pretrained model {self.title} {complaint}")

    def reader(self, names: Sequence[str], shape: Sequence[int]) -> Callable[[], Array]:
        """Checks the first of these weights that exists, and returns a function that reads it."""
        if not (name := next((it for it in names if it in self._shards), None)):
            raise self.problem(f"has no weight `{names[0]}`, which its config.json calls for.")
        stored = self._shards[name].get_slice(name)
        if stored.get_dtype() not in _FLOATS:
            raise self.problem(f"has quantised weights ({stored.get_dtype()}). Use the original.")
        if stored.get_shape() != [*shape] or not math.prod(shape):
            raise self.problem(
                f"has a `{name}` of the shape {(*stored.get_shape(),)}, and its config.json calls "
                f"for {(*shape,)}."
            )
        return partial(self._shards[name].get_tensor, name)

    @cached_property
    def _shards(self) -> dict[str, Any]:
        """The open file that holds each weight. They are downloaded at the first use."""
        index = self.settings(_INDEX_FILE).get("weight_map")
        names = sorted({*map(str, index.values())}) if isinstance(index, dict) else []
        if odd := [it for it in names if "/" in it or not it.endswith(".safetensors")]:
            raise self.problem(f"lists {odd[0]!r:.80} among its weights' files.")
        folder, found = self._fetch(names or [HUB_WEIGHTS_FILE]), dict[str, Any]()
        for name in names or [HUB_WEIGHTS_FILE]:
            if not (folder / name).is_file():
                pickles = " A pickle, such as pytorch_model.bin, is never loaded." * (not names)
                raise self.problem(f"has no {name}.{pickles} Save it again by `save_pretrained`.")
            try:
                file: Any = safe_open(folder / name, "numpy", backend="pread")
            except SafetensorError as error:
                raise self.problem(
                    f"has a {name} that is damaged or cut short ({error})."
                ) from None
            found |= dict.fromkeys(file.keys(), file)
        return found


def open_pretrained(
    use: PretrainedUse, worker_config: WorkerConfig, folder: Path, filename: str = ""
) -> PretrainedFiles:
    """An upload is in `folder`, and `filename` is the user's name for it."""
    if lack := unprovided(Needs(None, None, use.name), (), (), worker_config.models):
        raise InputError(f"{use.field}: {lack.message}")
    if worker_config.models and (use.revision or "").startswith("refs/"):
        raise InputError(
            f"{use.field}: this worker loads only some models, and so no `refs/` of them, since "
            "anyone can open a pull request. Name a branch or a tag."
        )
    if not isinstance(use.source, str):
        title = filename.removesuffix(".zip") or "of the upload"
        return PretrainedFiles(
            title, partial(_unpack, folder / use.file, filename), None, worker_config.cache
        )
    from .hub import HubModel  # few jobs need it, and it is slow to import

    model = HubModel(use.source, use.revision, use.field, was_read=worker_config.is_resuming)
    return PretrainedFiles(use.source, model.download, model.commit, worker_config.cache)


def _unpack(upload: Path, filename: str, wanted: Sequence[str]) -> Path:
    """Takes the files from the zip's top folder, or from the one that holds the model."""
    (folder := upload.with_name(f"{upload.name}-files")).mkdir(exist_ok=True)
    with upload.open("rb") as stream:
        archive = Archive(File(filename, stream))
        paths = [*map(PurePosixPath, archive.names)]
        homes = (it.parent for it in paths if it.name in HUB_FILES)
        home = min(homes, key=lambda it: len(it.parts), default=PurePosixPath())
        for name in (name for name in wanted if home / name in paths):
            archive.copy(str(home / name), folder / name)
    return folder
