"""Ties a decoder's weights to their names in the files of `transformers` and PEFT."""

from collections.abc import Callable
from functools import partial

import numpy as np

from gradrail._spec.base import suggest
from gradrail._spec.language_model import Lora

from ...core.keras_internals import read_on_demand, without_values
from ...core.state import Arrays
from ...core.stateless import StatelessModel, named_layers
from ...data.encoding import Array
from ...data.pretrained import PretrainedFiles
from ...errors import InputError
from .config import Gpt2Config, read_decoder_config
from .decoder import Decoder
from .layers import ADAPTER_WEIGHTS, Linear, Options


class PretrainedDecoder:
    """It holds no values. A weight is read from the model's files whenever it is asked for."""

    def __init__(
        self,
        files: PretrainedFiles,
        lora: Lora | None,
        precision: str,
        seed: int = 0,
        *,
        is_trained: bool = True,
    ) -> None:
        self.files, self.lora, self.config = files, lora, read_decoder_config(files)
        with without_values():
            self.decoder = Decoder(
                self.config, Options(precision, bool(lora) or not is_trained, lora)
            )
        self.model = StatelessModel(self.decoder)
        self.model.draws_random_numbers = bool(lora and lora.dropout)
        self.weights: Arrays = self.model.initial.params | self.model.initial.frozen
        """The Keras variables by their paths, which give the values before any training."""
        layers = named_layers(self.decoder)
        self._linears = [path for path, layer in layers.items() if isinstance(layer, Linear)]
        known = dict.fromkeys(path.rpartition("/")[2] for path in self._linears)
        for name in (it for it in (lora.targets if lora else ()) if it not in known):
            raise InputError(
                f"model.lora.targets: {files.title} has no layer `{name}`. {suggest(name, known)}"
            )
        self.targets = (lora and lora.targets) or [*known]
        self.readers = {
            path: self._reader(path, (seed, number)) for number, path in enumerate(self.weights)
        }
        """For each weight, a function that gives it in the type that the files have."""
        for path, read in self.readers.items():
            read_on_demand(self.weights[path], read)

    @property
    def is_gpt2(self) -> bool:
        return isinstance(self.config, Gpt2Config)

    def stored_name(self, path: str) -> str:
        root = "" if path.startswith("lm_head") else "transformer." if self.is_gpt2 else "model."
        name = root + path.replace("/", ".")
        return f"base_model.model.{name}.weight" if path.endswith(ADAPTER_WEIGHTS) else name

    def is_transposed(self, path: str) -> bool:
        """Our matrices are [inputs, outputs]. In files, only GPT-2's own are."""
        layer, _, name = path.rpartition("/")
        is_matrix = name == "weight" and layer in self._linears
        return name in ADAPTER_WEIGHTS or (is_matrix and not self.is_gpt2)

    def _reader(self, path: str, seed: tuple[int, int]) -> Callable[[], Array]:
        shape = tuple(self.weights[path].shape)
        if path.endswith("lora_A"):  # as PEFT begins
            bound = shape[0] ** -0.5
            return lambda: np.random.default_rng(seed).uniform(-bound, bound, shape)
        if path.endswith("lora_B"):
            return partial(np.zeros, shape, np.float32)
        names = self.stored_name(path), path.replace("/", ".")  # some files have no prefix
        if not self.is_transposed(path):
            return self.files.reader(names, shape)
        read = self.files.reader(names, shape[::-1])
        return lambda: read().T
