"""The kinds of model that the loop can train."""

from gradrail._protocol import Site
from gradrail._spec import Spec

from ..data.dataset import Dataset
from .base import Task
from .wgan import Wgan

_TASKS = {"wgan": Wgan}


def make_task(spec: Spec, data: Dataset, site: Site) -> Task:
    return _TASKS[spec.task](spec, data, site)
