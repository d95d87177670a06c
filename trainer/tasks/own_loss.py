"""A module's `loss`, held to one value for each example."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from keras import ops, tree

from gradrail._spec.custom import METRIC_NAME

from ..core.objective import Inputs
from ..core.state import Arrays, ModelVariables, Tensor
from ..core.stateless import Forward
from ..errors import InputError
from ..models.coupling import Trial
from ..models.custom import as_tensors
from ..user_code.mistakes import place_of
from ..user_code.module import UserModule
from .base import GuardRules

_MAX_METRICS = 30
_RESERVED = {"step", "step_ms", "skipped", "regularization", "device_hours", "fault", "layers"}
_RESERVED |= {"grad_norm", "clipped", "clip_threshold"}


class OwnLossRules(GuardRules):
    def is_fitted(self, metrics: Mapping[str, float]) -> bool:
        return metrics.get("model/loss") == 0  # as a hinge loss can be


class OwnLoss:
    def __init__(self, module: UserModule) -> None:
        self._function = module.function("loss", "model", "inputs", "labels")
        self._place = place_of(module.require("loss")) or f"`{module.name}`"
        self.names: list[str] = []
        """What it gave at its last call."""

    def __call__(self, model: Any, inputs: Any, labels: Any) -> dict[str, Tensor]:
        found, count = self._function(model, inputs, labels), tree.flatten(inputs)[0].shape[0]
        found = dict(found) if isinstance(found, Mapping) else {"loss": found}
        if "loss" not in found or len(found) > _MAX_METRICS:
            raise self._mistake(
                f"returns {', '.join(map(str, found))[:200] or 'an empty dict'}. Return a dict of "
                f"at most {_MAX_METRICS} values, with the one to minimise under `loss`."
            )
        self.names = [*found]
        return {name: self._per_example(name, values, count) for name, values in found.items()}

    def check_gradient(
        self, run: Callable[[ModelVariables, Inputs], Forward], trial: Trial
    ) -> None:
        def loss(params: Arrays) -> Tensor:
            forward = run(trial.variables._replace(params=params), as_tensors(trial.batch))
            penalty = forward.regularization
            return ops.sum(forward.outputs) + (0.0 if penalty is None else penalty)

        gradients = tree.flatten(ops.grad(loss)(trial.variables.params))
        dense = (ops.convert_to_tensor(it, sparse=False) for it in gradients if it is not None)
        if not any(np.any(ops.convert_to_numpy(gradient)) for gradient in dense):
            raise self._mistake(
                "has no gradient for any weight. Compute it from `model(inputs)` with `keras.ops`, "
                "and without `argmax`, rounding or NumPy."
            )

    def _per_example(self, name: Any, values: Any, count: int) -> Tensor:
        if not (isinstance(name, str) and METRIC_NAME.fullmatch(name)) or name in _RESERVED:
            raise self._mistake(
                f"returns a value named {name!r:.60}. Choose another name, of letters, digits and "
                "`_`, that Gradrail does not use itself."
            )
        what = "returns" if name == "loss" else f"returns for `{name}`"
        if not ops.is_tensor(values):
            raise self._mistake(
                f"{what} a {type(values).__name__}. Return a tensor from `keras.ops`, with one "
                "value for each example."
            )
        shape = tuple(values.shape)
        if shape[:1] == (count,) and all(size == 1 for size in shape[1:]):
            return ops.cast(ops.reshape(values, (count,)), "float32")
        if shape[:1] != (count,):
            remedy = (
                "Do not average over the batch: give `ops.mean` an `axis`, or use a function of "
                "`keras.losses` and not a class."
            )
        elif shape[1] == count:
            remedy = "Two of its terms broadcast, as (n,) and (n, 1) do. Give them one shape."
        else:
            axes = tuple(range(1, len(shape)))
            remedy = f"Reduce its other axes, as with `ops.mean(values, axis={axes})`."
        raise self._mistake(
            f"{what} the shape {shape} for {count} examples, and must give one value for each. "
            f"{remedy}"
        )

    def _mistake(self, complaint: str) -> InputError:
        return InputError(f"{self._place}: `loss` {complaint}")
