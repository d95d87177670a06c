"""A fine-tuned model's files, as PEFT and `transformers` read them, and that model loaded again."""

import json
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import IO
from zipfile import ZipFile

import numpy as np
from keras import ops
from safetensors.numpy import load_file

from gradrail._orders import ModelOrder, SampleOrder
from gradrail._protocol import ADAPTER_FILE, HUB_FILES, HUB_WEIGHTS_FILE, TEMPLATE_FILE
from gradrail._spec.language_model import LanguageModelSpec, Pretrained

from ..checkpoints.safetensors_file import write_arrays
from ..core.state import Arrays, Deferred
from ..data.encoding import Array
from ..data.pretrained import PretrainedFiles, open_pretrained
from ..data.records.fields import Form
from ..data.records.formatting import Formatter
from ..engines import load_backend
from ..errors import InputError
from ..models.pretrained.inference import Inference
from ..models.pretrained.layers import ADAPTER_WEIGHTS
from ..models.pretrained.loading import PretrainedDecoder

_USUAL_TEMPERATURE = 0.7


def write_result(
    folder: Path, network: PretrainedDecoder, params: Arrays, formatter: Formatter, form: Form
) -> None:
    """Writes the adapter or, without one, the whole model with its tokenizer."""
    readers = {path: partial(np.asarray, array) for path, array in params.items()}
    with (folder / (ADAPTER_FILE if network.lora else HUB_WEIGHTS_FILE)).open("wb") as file:
        _write_weights(file, network, readers, "float32")
    texts = _adapter_texts if network.lora else partial(_model_texts, dtype="float32")
    for name, text in texts(network, formatter, form):
        (folder / name).write_text(text, "utf-8")


class FineTuned:
    """A checkpoint's model. An adapter needs its base model, and a whole one only its own files."""

    def __init__(self, spec: LanguageModelSpec, order: ModelOrder, form: Form) -> None:
        model, use, folder = spec.model, spec.pretrained, order.folder
        assert isinstance(model, Pretrained)
        assert use
        files = PretrainedFiles("of the checkpoint", lambda _: folder)
        if model.lora:
            name = order.filenames.get(use.file, "")
            files = open_pretrained(use, order.worker_config, folder, name)
        self._form, self._formatter = form, Formatter(files, model.chat_template)
        self._precision = spec.precision
        self._network = network = PretrainedDecoder(
            files, model.lora, spec.precision, is_trained=False
        )
        stored = load_file(folder / ADAPTER_FILE) if model.lora else {}
        paths = (path for path in network.weights if path.endswith(ADAPTER_WEIGHTS))
        self._adapter = {path: stored[network.stored_name(path)].T for path in paths}
        self._inference = Inference(network, load_backend().compile)

    def write_answer(self, order: SampleOrder) -> None:
        """A model that was trained on plain text gives the prompt too."""
        prompt, form = order.prompt or "", self._form
        if not prompt and form != "text":
            raise InputError('prompt: this model answers one. Give it, as in --prompt "Hello".')
        tokens = self._formatter.prompt(form, prompt, order.system)
        if len(tokens) > (most := self._network.config.max_position_embeddings):
            raise InputError(
                f"prompt: it has {len(tokens):,} tokens, and the model takes {most:,}."
            )
        temperature = _USUAL_TEMPERATURE if order.temperature is None else order.temperature
        stops, random = self._formatter.stops(form), np.random.default_rng(order.seed)
        [answer] = self._inference.generate(
            self._weights, [tokens], order.count, stops, temperature, random
        )
        shown = tokens + answer if form == "text" else answer
        text = self._formatter.tokenizer.decode(shown, skip_special_tokens=True)
        order.out.write_bytes((text if form == "text" else text.strip()).encode())

    def write_merged(self, path: Path) -> None:
        """Writes a zip of the folder that `transformers` loads, in the job's precision."""
        network = self._network
        readers = {
            it: partial(self._merged, it) for it in network.weights if it not in self._adapter
        }
        with ZipFile(path, "w") as archive:
            for name, text in _model_texts(network, self._formatter, self._form, self._precision):
                archive.writestr(name, text)
            with archive.open(HUB_WEIGHTS_FILE, "w", force_zip64=True) as file:
                _write_weights(file, network, readers, self._precision)

    @cached_property
    def _weights(self) -> Arrays:
        weights = self._network.weights | self._adapter
        return {path: ops.convert_to_tensor(np.asarray(it)) for path, it in weights.items()}

    def _merged(self, path: str) -> Array:
        weight, lora = self._network.readers[path](), self._network.lora
        down, up = (self._adapter.get(path.removesuffix("weight") + it) for it in ADAPTER_WEIGHTS)
        if not lora or down is None:
            return weight
        return np.asarray(weight.astype(np.float32) + lora.scale * (down @ up))


def _write_weights(
    file: IO[bytes],
    network: PretrainedDecoder,
    readers: Mapping[str, Callable[[], Array]],
    dtype: str,
) -> None:
    def stored(path: str) -> Deferred:
        order = -1 if network.is_transposed(path) else 1
        shape = tuple(network.weights[path].shape)[::order]
        axes = range(len(shape))[::order]
        return Deferred(
            shape, np.dtype(dtype), lambda: readers[path]().transpose(axes).astype(dtype, "C")
        )

    write_arrays(file, {network.stored_name(it): stored(it) for it in readers}, {"format": "pt"})


def _adapter_texts(
    network: PretrainedDecoder, formatter: Formatter, form: Form
) -> Iterator[tuple[str, str]]:
    lora, files = network.lora, network.files
    assert lora
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": files.title,
        "revision": files.commit,
        "r": lora.rank,
        "lora_alpha": lora.alpha or 2 * lora.rank,
        "lora_dropout": lora.dropout,
        "target_modules": network.targets,
        "fan_in_fan_out": network.is_gpt2,
        "bias": "none",
        "inference_mode": True,
    }
    yield "adapter_config.json", json.dumps(config, indent=2)
    if formatter.uses_template(form) and formatter.template.source != formatter.own_template:
        yield TEMPLATE_FILE, formatter.template.source


def _model_texts(
    network: PretrainedDecoder, formatter: Formatter, form: Form, dtype: str
) -> Iterator[tuple[str, str]]:
    """Yields the base model's files but for its weights, with what fine-tuning has changed."""
    files, template = network.files, formatter.uses_template(form) and formatter.template.source
    changes = {
        "config.json": {"dtype": dtype, "torch_dtype": dtype},
        "generation_config.json": {"eos_token_id": formatter.stops(form)},
        "tokenizer_config.json": {"chat_template": template} if template else {},
    }
    for name in HUB_FILES:
        text = template if name == TEMPLATE_FILE and template else files.text(name)
        if changes.get(name):
            # `auto_map` names code of the base model's, which is not passed on.
            kept = {key: it for key, it in files.settings(name).items() if key != "auto_map"}
            text = json.dumps(kept | changes[name], indent=2)  # type: ignore[operator]
        if text:
            yield name, text
