"""Puts an exception from a user's code into words: their own file and line, and the remedy."""

import linecache
import re
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import causes

_user_files: list[Path] = []
_MAX_CHARACTERS = 600
# Keras wraps an error once for each layer that it passes, and marks the original in bold.
_BOLD = re.compile(r"\x1b\[1m((?:(?!\x1b\[1m).)*?)\x1b\[0m", re.S)
_UNSUPPORTED = re.compile(r"No registered '(\w+)' OpKernel for XLA_\w+_JIT")
_CREATED_AT = re.compile(r'File "([^"]+)", line (\d+), in (\S+)')
_WITHOUT_XLA = "or set `xla: false`, with which a CPU or GPU can run it."
# What an error's type and text may match, and what to do then.
_REMEDIES = {
    "named 'tensorflow'|(Tracer|ArrayImpl).* to a Tensor|tensorflow.*is not a valid JAX type": (
        "Write it with `keras.ops`, or give the job `resources: {engine: tensorflow}`."
    ),
    "ModuleNotFoundError": "Install that package where the worker runs. If the module is your own, "
    "give `code.path` the folder that holds both files.",
    "FileNotFoundError": "Only `code.path` travels with the job. Give it a folder that holds this "
    "file too, or use a path that the worker has.",
    "SystemExit": 'Move what a script would do under `if __name__ == "__main__":`.',
    "TracerBoolConversionError|as a Python `bool`|Iterating over a symbolic": (
        "The step is compiled, so it cannot branch on a tensor's value. Use `ops.where` or "
        "`ops.cond`."
    ),
    "symbolic .*numpy|'SymbolicTensor' object has no|not 'SymbolicTensor'|no attribute 'numpy'|"
    "Tracer.*ConversionError|ConcretizationTypeError": "The step is compiled, so its tensors have "
    "no values that NumPy or Python could read. Use `keras.ops`.",
    "[Ii]ncompatible shapes|Dimensions must be equal|is incompatible with|Invalid input shape|"
    "Input to reshape|size-incompatible|cannot reshape|contracting dimensions": "Check the shapes "
    "there. `shape` is one example's, and every tensor has the batch as its first axis.",
    "expected to be a .* tensor but is a|that does not match type": "Convert one of them with "
    "`ops.cast`.",
}


class Frame(NamedTuple):
    file: str
    line: int
    function: str

    @property
    def place(self) -> str:
        inside = "" if self.function == "<module>" else f", in {self.function}"
        return f"{_as_the_user_knows_it(self.file)}, line {self.line}{inside}"

    @property
    def source(self) -> str:
        return linecache.getline(self.file, self.line).strip()[:200]


def note_user_files(path: Path) -> None:
    """Marks a file, or all that is in a folder, as the user's own."""
    _user_files.append(path)


def place_of(function: Callable[..., Any]) -> str | None:
    """Returns the file and line at which the user has defined a function."""
    code = getattr(function, "__code__", None)
    if not (code and _as_the_user_knows_it(code.co_filename)):
        return None
    return Frame(code.co_filename, code.co_firstlineno, "<module>").place


def explain(error: BaseException) -> str | None:
    """Returns a message if the error is the user's to mend, and otherwise None."""
    frames = _user_frames(error)
    if unsupported := _UNSUPPORTED.search(str(error)):
        where = f"{frames[-1].place}: " if frames else ""
        return (
            f"{where}XLA cannot compile the operation `{unsupported[1]}`. Write that part with "
            f"other `keras.ops`, move it into `dataset()`, {_WITHOUT_XLA}"
        )
    if not frames:
        return None
    problem = describe(error)
    remedy = next((fix for sign, fix in _REMEDIES.items() if re.search(sign, problem)), "")
    return f"{frames[-1].place}: `{frames[-1].source}` raised {problem} {remedy}".strip()


def describe(error: BaseException) -> str:
    """Returns the error's type and its innermost message, as one sentence."""
    text = error.msg if isinstance(error, SyntaxError) else str(getattr(error, "message", error))
    text = next(iter(_BOLD.findall(text)), text)
    text = text.partition("The error occurred while tracing")[0]  # JAX goes on about our own code
    text = " ".join(re.sub(r"\{\{.*?\}\}", "", text).split())[:_MAX_CHARACTERS].rstrip(".")
    return f"{type(error).__name__}: {text}.".encode(errors="replace").decode()


def print_traceback(error: BaseException) -> None:
    """Prints only the user's own frames, if there are any."""
    if not (frames := _user_frames(error)):
        traceback.print_exception(error)
        return
    print("Traceback (most recent call last):")
    for frame in frames:
        print(f"  {frame.place}\n    {frame.source}")
    print(describe(error))


def _user_frames(error: BaseException) -> list[Frame]:
    """Returns them outermost first."""
    for cause in causes(error):
        frames = [
            Frame(frame.filename, frame.lineno or 0, frame.name)
            for frame in traceback.extract_tb(cause.__traceback__)
        ]
        if isinstance(cause, SyntaxError):
            frames.append(Frame(cause.filename or "", cause.lineno or 0, "<module>"))
        # An error in a compiled step lists where its operation was made.
        frames += [Frame(f, int(n), name) for f, n, name in _CREATED_AT.findall(str(cause))]
        if own := [frame for frame in frames if _as_the_user_knows_it(frame.file)]:
            return own
    return []


def _as_the_user_knows_it(file: str) -> str | None:
    for root in (root for root in _user_files if Path(file).is_relative_to(root)):
        return root.name if root == Path(file) else str(Path(file).relative_to(root))
    return None
