"""The functions of a user's module, with the job's options given to those that name them."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from ..errors import InputError

# Each function that a module may have, with the arguments that it is given before any option.
_ARGUMENTS = {
    "model": ("shape", "outputs"),
    "loss": ("model", "inputs", "labels"),
    "dataset": (),
    "sample": ("model", "n"),
    "generator": ("shape", "latent", "classes"),
    "critic": ("shape", "classes"),
}


@dataclass(frozen=True)
class UserModule:
    module: ModuleType
    name: str
    """What messages call it."""
    options: Mapping[str, Any]
    start_weights: Path | None = None

    def has(self, function: str) -> bool:
        return callable(getattr(self.module, function, None))

    def function(self, name: str, *arguments: str) -> Callable[..., Any]:
        """Returns the function with its options, ready for `arguments` in that order."""
        function, usage = self.require(name, arguments), f"{name}({', '.join(arguments)})"
        options = self.options_for(function)
        try:
            inspect.signature(function).bind(*arguments, **options)
        except TypeError as error:
            raise InputError(
                f"`{self.name}`: `{name}` cannot be called as `{usage}`: {error}. Give it those "
                "arguments first, and each further one a default or a value in `model.options`."
            ) from None
        return partial(function, **options)

    def options_for(self, function: Callable[..., Any]) -> dict[str, Any]:
        taken = inspect.signature(function).parameters
        takes_all = any(it.kind is it.VAR_KEYWORD for it in taken.values())
        return {key: value for key, value in self.options.items() if takes_all or key in taken}

    def require(self, name: str, arguments: Iterable[str] = ()) -> Callable[..., Any]:
        function: Callable[..., Any] | None = getattr(self.module, name, None)
        # A Keras model is callable too, and `model = ...` is how a script would have it.
        if not callable(function) or hasattr(function, "weights"):
            raise InputError(
                f"`{self.name}` has no function `{name}`. Add `def {name}({', '.join(arguments)})`."
            )
        return function

    def check_options(self, *functions: str) -> None:
        """Raises if none of these functions takes one of the options."""
        known = set[str]()
        for name in filter(self.has, functions):
            taken = inspect.signature(getattr(self.module, name)).parameters
            if any(it.kind is it.VAR_KEYWORD for it in taken.values()):
                return
            known |= taken.keys() - set(_ARGUMENTS[name])
        for name in sorted(self.options.keys() - known):
            raise InputError(
                f"model.options.{name}: `{self.name}` has no such option. "
                f"It has: {', '.join(sorted(known)) or 'none'}."
            )
