"""The kinds of model that the loop can train."""

from gradrail._spec import Spec

from ..data.builtin import BUILTIN
from .base import Task
from .wgan import Wgan

_TASKS = {"wgan": Wgan}


def make_task(spec: Spec) -> Task:
    return _TASKS[spec.task](spec, BUILTIN[spec.data.builtin]())
