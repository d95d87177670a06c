"""The kinds of model that the loop can train."""

from collections.abc import Callable
from typing import Any

from gradrail._spec import Spec
from gradrail._spec.language_model import LanguageModelSpec, Pretrained
from gradrail._spec.size import check_size
from gradrail.errors import SpecError

from ..data.dataset import Dataset
from ..errors import InputError
from ..user_code.module import UserModule
from .base import Compile, Task
from .classifier import Classifier
from .custom import CustomTask
from .fine_tuning import FineTuning
from .language_model import LanguageModel
from .regression import Regression
from .tabular import Tabular
from .wgan.task import Wgan

_TASKS: dict[str, Callable[[Any, Dataset, UserModule | None, Compile], Task]] = {
    "wgan": Wgan,
    "language_model": LanguageModel,
    "classifier": Classifier,
    "regression": Regression,
    "custom": CustomTask,
    "tabular": Tabular,
}


def make_task(spec: Spec, data: Dataset, module: UserModule | None, compile: Compile) -> Task:
    try:
        check_size(spec, data.shape)
    except SpecError as error:
        raise InputError(str(error)) from None
    if isinstance(spec, LanguageModelSpec) and isinstance(spec.model, Pretrained):
        return FineTuning(spec, data, compile)
    return _TASKS[spec.task](spec, data, module, compile)
