"""The client's methods for several jobs at once: sweeps, searches and rankings."""

import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal

from ._connection import Connection, segment
from ._http import is_transient
from ._spec.sweeps import Grid
from ._submitting import SpecSource, Uploader
from ._uploads import Progress
from .errors import ApiError, UnreachableError
from .resources import Comparison, Group, Job, SearchPlan

GroupRef = Group | str
Space = Mapping[str, Mapping[str, Any]]
_POLL_SECONDS = 1.0


def _warn_of_privacy(plan: SearchPlan) -> None:
    if plan.privacy:
        warnings.warn(plan.privacy.message, stacklevel=3)


def _path(group: GroupRef) -> str:
    return f"/groups/{segment(group if isinstance(group, str) else group.id)}"


class GroupClient(ABC):
    _server: Connection

    def sweep(
        self,
        spec: SpecSource,
        grid: Grid,
        *,
        data: Any = None,
        idempotency_key: str | None = None,
        progress: Progress | None = None,
    ) -> Group:
        """Queues a job for each combination in a grid such as `{"seed": [0, 1]}`.

        If any of them is refused, none is queued.
        """
        body = Uploader(self._server, progress).sweep(spec, grid, data)
        return self._group(self._server.create("/groups", body, idempotency_key).content)

    def validate_sweep(
        self, spec: SpecSource, grid: Grid, *, data: Any = None, progress: Progress | None = None
    ) -> list[dict[str, Any]]:
        body = Uploader(self._server, progress).sweep(spec, grid, data)
        return [*self._server.send("POST", "/groups", body, dry_run=True).json()]

    def search(
        self,
        spec: SpecSource,
        space: Space | None = None,
        *,
        data: Any = None,
        idempotency_key: str | None = None,
        progress: Progress | None = None,
        planned: Callable[[SearchPlan], object] = _warn_of_privacy,
        **settings: Any,
    ) -> Group:
        """Starts a search for the spec's best settings, such as `search(spec, trials=30)`.

        `space` gives each field's range, as in `{"optimizer.learning_rate": {"log": [1e-5, 1]}}`,
        and has a default for each task. The other `settings` are `metric`, `order`, `at`, `trials`,
        `device_hours`, `parallel`, `prune` and `seed`. All may also be in the spec, under `search`.

        `planned` is called with the plan before anything starts. By default it warns of what a
        private search spends.
        """
        body = Uploader(self._server, progress).search(spec, {"space": space, **settings}, data)
        planned(self._plan(body))
        return self._group(self._server.create("/groups", body, idempotency_key).content)

    def validate_search(
        self,
        spec: SpecSource,
        space: Space | None = None,
        *,
        data: Any = None,
        progress: Progress | None = None,
        **settings: Any,
    ) -> SearchPlan:
        """Returns the search's settings with their defaults, and starts nothing."""
        uploader = Uploader(self._server, progress)
        return self._plan(uploader.search(spec, {"space": space, **settings}, data))

    def group(self, group: GroupRef) -> Group:
        return self._group(self._server.send("GET", _path(group)).content)

    def cancel_group(self, group: GroupRef) -> Group:
        """Ends a search, and cancels the group's unfinished jobs."""
        return self._group(self._server.send("POST", f"{_path(group)}/cancel").content)

    def watch_group(self, group: GroupRef) -> Iterator[Group]:
        """Yields the group about once a second, until it and all its jobs have ended."""
        yield (current := self.group(group))
        while current.state == "running" or not all(job.finished for job in current.jobs):
            time.sleep(_POLL_SECONDS)
            try:
                current = self.group(group)
            except (ApiError, UnreachableError) as error:
                if not is_transient(error):  # a group survives a server's restart
                    raise
            yield current

    def wait_group(self, group: GroupRef, *, timeout: float | None = None) -> Group:
        """Returns the group once it has ended, or raises `TimeoutError` after `timeout` seconds."""
        began = time.monotonic()
        for current in self.watch_group(group):
            if (
                current.state == "running"
                and timeout is not None
                and time.monotonic() - began > timeout
            ):
                raise TimeoutError(f"Group {current.id} is still running after {timeout:g} s.")
        return current

    def compare(
        self,
        *jobs: Job | Group | str,
        metric: str | None = None,
        order: Literal["lowest", "highest"] | None = None,
        at: Literal["best", "last"] | None = None,
    ) -> Comparison:
        """Ranks jobs, and the jobs of groups, by a metric. The default is the task's own score.

        Each is measured `at` its `last` or its `best` evaluation. A search has its own default.
        """
        ids = [job if isinstance(job, str) else job.id for job in jobs]
        answer = self._server.send("GET", "/comparison", job=ids, metric=metric, order=order, at=at)
        return Comparison.model_validate_json(answer.content)

    def _plan(self, body: Mapping[str, Any]) -> SearchPlan:
        answer = self._server.send("POST", "/groups", body, dry_run=True)
        return SearchPlan.model_validate_json(answer.content)

    def _group(self, content: bytes) -> Group:
        group = Group.model_validate_json(content)
        group.jobs = [*map(self._shown, group.jobs)]
        return group

    @abstractmethod
    def _shown(self, job: Job) -> Job: ...
