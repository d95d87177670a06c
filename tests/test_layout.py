"""The rules of who may import whom."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PARTS = {"gradrail.service", "gradrail.worker", "gradrail.trainer", "gradrail.migrations"}
TENSORFLOW, SERVER = {"tensorflow", "keras"}, {"fastapi", "starlette", "uvicorn", "sqlalchemy"}


def imports(folder):
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((path, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield from ((path, f"{node.module}.{alias.name}") for alias in node.names)


def trainer_imports(package):
    """The modules of the trainer that one of its packages imports, as `core.state.Arrays`."""
    for path in (ROOT / "trainer" / package).rglob("*.py"):
        parents = path.relative_to(ROOT / "trainer").parts
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level:
                module = [*parents[: -node.level], *filter(None, [node.module])]
                yield from (".".join([*module, alias.name]) for alias in node.names)


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [
        ("gradrail", PARTS | TENSORFLOW | SERVER),
        ("service", PARTS | TENSORFLOW),
        ("worker", PARTS | TENSORFLOW | SERVER),
        ("trainer", PARTS | SERVER | {"httpx2"}),
        ("migrations", PARTS - {"gradrail.service"} | TENSORFLOW),
    ],
)
def test_a_part_imports_only_what_it_may(folder, forbidden):
    found = list(imports(folder))
    prefixes = tuple(f"{name}." for name in forbidden | {"pickle"})
    assert found
    assert [(path, name) for path, name in found if f"{name}.".startswith(prefixes)] == []


def test_only_the_engines_import_tensorflow_or_jax():
    users = {
        path.relative_to(ROOT).parts[:2]
        for folder in ("gradrail", "migrations", "service", "trainer", "worker")
        for path, name in imports(folder)
        if name.partition(".")[0] in ("tensorflow", "jax", "jaxlib")
    }
    assert users == {("trainer", "engines")}


def test_the_loop_knows_no_framework_and_only_the_engines_interface():
    assert not [name for _, name in imports("trainer/loop") if name.startswith("keras")]
    engines = {name.split(".")[1] for name in trainer_imports("loop") if name.startswith("engines")}
    assert engines == {"interface", "load_backend"}


@pytest.mark.parametrize(
    ("package", "allowed"),
    [
        ("core", set()),
        ("data", {"errors", "user_code"}),
        ("models", {"core", "data", "errors", "user_code"}),
        ("checkpoints", {"core", "errors"}),
        ("diagnosis", {"core", "data", "tasks"}),
        ("engines", {"core", "errors", "failures"}),
        ("tasks", {"core", "data", "errors", "evaluation", "models", "results", "user_code"}),
        ("user_code", {"data", "errors"}),
    ],
)
def test_the_trainers_imports_point_one_way(package, allowed):
    assert {name.partition(".")[0] for name in trainer_imports(package)} - {package} == allowed


def test_only_a_parts_own_command_imports_the_cli():
    found = [pair for folder in ("service", "worker", "trainer") for pair in imports(folder)]
    assert {path.name for path, name in found if name.startswith("gradrail._cli.")} == {"cli.py"}


def test_help_loads_neither_the_server_nor_tensorflow():
    command = [sys.executable, "-X", "importtime", "-m", "gradrail", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "serve" in done.stdout
    assert "cyclopts" in loaded
    assert not loaded & (TENSORFLOW | SERVER)
