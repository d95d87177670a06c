"""Fine-tunes a pretrained language model, whole or by LoRA, and judges it against its base."""

import math
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from keras import ops

from gradrail._protocol import ENCODING_FILE
from gradrail._spec.language_model import LanguageModelSpec, Pretrained

from ..core.objective import Inputs, LossOutput, StepRng, Variables
from ..core.state import Arrays, Hyperparams, Tensor
from ..data.dataset import Dataset
from ..data.encoding import Array
from ..data.records.packing import SequenceEncoding, Sequences
from ..errors import InputError
from ..evaluation.assessment import Assessment, Estimate, by_loss_saved
from ..models.pretrained.cross_entropy import token_scores
from ..models.pretrained.inference import Inference
from ..models.pretrained.loading import PretrainedDecoder
from ..results.fine_tuned import write_result
from .answers import Answers
from .base import Compile, EvalResult, Task
from .cross_entropy import CrossEntropyRules

# An evaluation takes about this many tokens at a time, and the base's training loss this many.
_EVAL_TOKENS, _BASELINE_TOKENS = 512, 2048
# A loss this much above the base model's shows harm, however short the job.
_HARMED = 1.1


class FineTuningRules(CrossEntropyRules):
    steps_to_learn, steps_to_show_learning = 30, 200

    def loss_ceiling(self, first_loss: float) -> float:
        # A wrecked model falls back to guessing by frequency, whose loss is only about 7.
        return 2 * max(first_loss, 3.0)


class Totals(NamedTuple):
    """Sums over each example's scored tokens."""

    losses: Array
    hits: Array
    tokens: Array

    @property
    def loss(self) -> float:
        return float(self.losses.sum() / self.tokens.sum())

    @property
    def accuracy(self) -> float:
        return float(self.hits.sum() / self.tokens.sum())


class FineTuning(Task):
    guard_rules = FineTuningRules()
    has_large_activations = accepts_per_example_params = True

    def __init__(self, spec: LanguageModelSpec, data: Dataset, compile: Compile) -> None:
        model, files = spec.model, data.pretrained
        assert isinstance(model, Pretrained)
        assert files
        self.data, self._spec = data, spec
        self.network = PretrainedDecoder(files, model.lora, spec.precision, spec.seed)
        self.networks, self.updates_per_step = {"model": self.network.model}, {"model": 1}
        self.ema_decay, self._inference = {}, Inference(self.network, compile)
        if not data.formatter:  # a gang's other hosts only train
            return
        context = self.network.config.max_position_embeddings
        if model.sequence_length > context:
            raise InputError(
                f"model.sequence_length: {files.title} takes at most {context:,} tokens. Lower it."
            )
        if data.formatter.tokenizer.size > self.network.config.vocab_size:
            raise files.problem("has a tokenizer with more tokens than it has embeddings.")
        self._answers = Answers(spec, data, self._inference, context)
        trained, frozen, *_ = (
            sum(math.prod(it.shape) for it in own.values()) for own in self.network.model.initial
        )
        commit = f" at commit {files.commit}" * bool(files.commit)
        print(
            f"Fine-tuning {files.title}{commit}: {trained:,} weights train, and "
            f"{frozen:,} are frozen."
        )

    def prepare_inputs(
        self, variables: Variables, batches: Inputs, rng: StepRng
    ) -> Mapping[str, Inputs]:
        is_random = self.network.model.draws_random_numbers
        seeds = {"seeds": rng.seeds("layers", 1, 1)[:, :, 0]} if is_random else {}
        return {"model": {**batches, **seeds}}

    def loss_and_metrics(
        self, network: str, variables: Variables, inputs: Inputs, hyperparams: Hyperparams
    ) -> LossOutput:
        decoder, weights = self.network.decoder, inputs["weights"]

        def metrics() -> dict[str, Tensor]:
            hidden = decoder(inputs["tokens"], inputs["positions"])
            losses, hits = token_scores(
                ops.take_along_axis(hidden, inputs["places"][:, :, None], axis=1),
                decoder.output_table,
                inputs["targets"],
                None if self._spec.privacy else weights > 0,  # a step's time must reveal nothing
                trains_hidden=True,
                trains_table=not self.network.lora,
            )
            return {"loss": ops.sum(losses * weights, 1), "accuracy": ops.sum(hits * weights, 1)}

        forward = self.network.model.run(variables[network], metrics, inputs.get("seeds"))
        return LossOutput(forward.outputs, {})

    def trivial_training_loss(self) -> float | None:
        if self.data.is_private:
            return None
        chosen = np.random.default_rng(0).permutation(self.data.training)
        sizes = _sequences(self.data).sizes[chosen]
        chosen = chosen[np.cumsum(sizes) - sizes < _BASELINE_TOKENS]
        return self._measure(self._base_weights(), self.data, chosen).loss

    def fit_loss(self, metrics: Mapping[str, float]) -> float:
        return metrics["model/loss"]

    def evaluate(self, variables: Variables) -> EvalResult:
        weights = _as_tensors(variables["model"].params | variables["model"].frozen)
        files = self._answers.files(weights, self._base_weights)
        if not (base := self._base_totals).tokens.size:
            return EvalResult({}, math.nan, None, files=files)
        own = self._measure(weights, *self.data.unseen_indices(self._spec.eval.samples))
        return EvalResult(_metrics(own), own.loss, None, _assess(own, base), files)

    def export(self, variables: Variables, folder: Path) -> None:
        formatter, encoding = self.data.formatter, self.data.encoding
        assert formatter
        assert isinstance(encoding, SequenceEncoding)
        write_result(folder, self.network, variables["model"].params, formatter, encoding.form)
        (folder / ENCODING_FILE).write_text(encoding.model_dump_json(), "utf-8")

    @cached_property
    def _base_totals(self) -> Totals:
        return self._measure(
            self._base_weights(), *self.data.unseen_indices(self._spec.eval.samples)
        )

    def _base_weights(self) -> Arrays:
        """A new adapter changes nothing, and other trained weights are read from the files."""
        params, frozen, *_ = self.network.model.initial
        return _as_tensors(params | frozen)

    def _measure(self, weights: Arrays, source: Dataset, indices: Array) -> Totals:
        """Returns the totals of those examples that have a token to score."""
        sequences, encoding, random = _sequences(source), source.encoding, np.random.default_rng(0)
        groups, sums = sequences.groups(indices), np.zeros((3, len(sequences)))
        count = max(_EVAL_TOKENS // encoding.shape[0], 1)
        for start in range(0, len(groups), count):
            rows = sequences.rows((groups[start : start + count] + [[]] * count)[:count])
            batch = encoding.batch(rows, None, random)
            is_scored = batch["weights"] > 0
            owners = np.take_along_axis(rows["owner"], batch["places"], axis=1)[is_scored]
            found = *self._inference.scores(weights, batch), is_scored
            for total, values in zip(sums, found, strict=True):
                np.add.at(total, owners, values[is_scored])
        return Totals(*sums[:, sums[2] > 0])


def _sequences(data: Dataset) -> Sequences:
    assert isinstance(data.examples, Sequences)
    return data.examples


def _as_tensors(weights: Arrays) -> Arrays:
    return {name: ops.convert_to_tensor(it) for name, it in weights.items()}


def _metrics(totals: Totals) -> dict[str, float]:
    with np.errstate(over="ignore"):
        perplexity = float(np.exp(totals.loss))
    return {
        "eval/loss": totals.loss,
        "eval/accuracy": totals.accuracy,
        "eval/perplexity": perplexity,
    }


def _assess(own: Totals, base: Totals) -> Assessment:
    """Compares the two example by example, each weighed by its tokens."""
    learning, flaws = by_loss_saved(base.losses, own.losses)
    gain = Estimate.of((base.losses - own.losses) / own.tokens.mean())
    return Assessment(
        learning="worse" if own.loss > _HARMED * base.loss and gain.at_most < 0 else learning,
        comparison=f"on held-out data its loss is {own.loss:.3g}, against {base.loss:.3g} for the "
        "base model",
        headline="eval/loss",
        gain=gain,
        trivial=_metrics(base),
        flaws=flaws,
    )
