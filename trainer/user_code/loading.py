"""Imports a job's module: its uploaded code, or a worker's plugin."""

import os
import re
import shutil
import sys
import zipfile
from collections.abc import Iterable, Mapping
from functools import cache
from importlib.machinery import ModuleSpec
from importlib.metadata import EntryPoint
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from tempfile import mkdtemp
from types import ModuleType

from gradrail._plugins import registered
from gradrail._protocol import WorkerConfig
from gradrail._spec import Spec
from gradrail._spec.base import suggest
from gradrail._spec.uploads import CODE_FILE, START_WEIGHTS_FILE

from ..data.archives import Archive, File
from ..errors import InputError
from . import mistakes
from .module import UserModule


def load_module(
    spec: Spec, worker_config: WorkerConfig, folder: Path, filenames: Mapping[str, str]
) -> UserModule | None:
    """Returns None if the job's networks are built in.

    `filenames` maps each upload in `folder` to the user's name for it.
    """
    if not (config := spec.custom):
        return None
    if not spec.code:
        assert config.name
        module, name = _plugin(config.name, worker_config.plugins), config.name
    elif worker_config.allow_code:
        module, name = _uploaded(folder / CODE_FILE, filenames[CODE_FILE], config.name)
    else:  # a server never asks this, but only the operator may decide it
        raise InputError("This worker may not run a job's own code. It needs --allow-code.")
    weights = folder / START_WEIGHTS_FILE if START_WEIGHTS_FILE in filenames else None
    return UserModule(module, name, config.options, weights)


def _plugin(name: str, files: Iterable[Path]) -> ModuleType:
    source = registered(files).get(name)
    if source is None:
        raise InputError(
            f"No networks are registered as `{name}` here. Pass their file with --plugin, or "
            "install their package."
        )
    if not isinstance(source, EntryPoint):
        mistakes.note_user_files(source)
        return _import_once(f"gradrail_plugin_{source.stem}", source)
    if (found := find_spec(source.module)) and found.origin:
        origin = Path(found.origin)
        mistakes.note_user_files(origin.parent if found.parent else origin)
    module: ModuleType = source.load()
    return module


def _uploaded(upload: Path, filename: str, name: str | None) -> tuple[ModuleType, str]:
    home = Path(mkdtemp(prefix="code-", dir=upload.parent))
    package = f"gradrail_{home.name.replace('-', '_')}"
    stem = re.sub(r"[^\w.-]|^\.", "_", Path(filename).stem)
    if not zipfile.is_zipfile(upload):
        mistakes.note_user_files(file := Path(shutil.copyfile(upload, home / f"{stem}.py")))
        return _import_once(package, file), file.name

    root = _unpacked(upload, filename, home / stem)
    mistakes.note_user_files(root)
    # The folder works as it does for `python FOLDER/module.py` run from inside it, and also as a
    # package, with relative imports or by its own name.
    sys.path[:0] = [str(root)]
    sys.path.append(str(root.parent))
    os.chdir(root)
    file = _module_in(root, name, filename.removesuffix(".zip"))
    if file == root / "__init__.py":
        return _import_once(package, file), root.name
    sys.modules[package] = module_from_spec(ModuleSpec(package, None, is_package=True))
    sys.modules[package].__path__ = [str(root)]
    module_name = file.parent.name if file.name == "__init__.py" else file.stem.replace(".", "_")
    return _import_once(f"{package}.{module_name}", file), str(file.relative_to(root))


def _unpacked(upload: Path, filename: str, folder: Path) -> Path:
    """Returns the folder that holds the code. `Archive` refuses paths that would lead out of it."""
    with upload.open("rb") as stream:
        archive = Archive(File(filename, stream))
        folder.mkdir()
        for name in archive.names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(archive.read(name))
    inside = list(folder.iterdir())  # a zip that was made by hand often holds one folder
    return inside[0] if len(inside) == 1 and inside[0].is_dir() else folder


def _module_in(root: Path, name: str | None, title: str) -> Path:
    modules = {path.parent.name: path for path in root.glob("*/__init__.py")}
    modules |= {path.stem: path for path in root.glob("*.py")}
    if name and (found := modules.get(name.removesuffix(".py"))):
        return found
    if "__init__" in modules and name in (None, title, root.name):
        return modules["__init__"]
    if not modules:
        raise InputError(f"code: the folder {title} has no `.py` file at its top level.")
    if not name and len(modules) == 1:
        return next(iter(modules.values()))
    what = f"has no module `{name}`" if name else "has several modules, so name yours"
    raise InputError(f"model.name: the folder {title} {what}. {suggest(name, sorted(modules))}")


@cache
def _import_once(name: str, file: Path) -> ModuleType:
    spec = spec_from_file_location(name, file)
    assert spec
    assert spec.loader
    module = sys.modules[name] = module_from_spec(spec)
    arguments, sys.argv = sys.argv, [str(file)]  # for a script that parses its command line
    try:
        spec.loader.exec_module(module)
    finally:
        sys.argv = arguments
    return module
