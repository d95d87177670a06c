"""Downloads from the Hugging Face hub into its usual cache, and explains why it could not."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import huggingface_hub as hub
from huggingface_hub import constants, errors
from huggingface_hub.utils import disable_progress_bars, httpx  # type: ignore[attr-defined]

from ..errors import DataOutage, InputError, causes

_FORBIDDEN, _TOO_MANY_REQUESTS, _SERVER_ERROR = 403, 429, 500


class HubModel:
    def __init__(self, name: str, revision: str | None, field: str, *, was_read: bool) -> None:
        """If an earlier attempt `was_read` it, a hub that does not answer only delays the job."""
        self._name, self._wanted, self._field, self._was_read = name, revision, field, was_read
        disable_progress_bars()
        with self._explained():
            self.commit = hub.resolve_revision(name, revision=revision).resolved

    def download(self, names: Sequence[str]) -> Path:
        """Returns a folder with those of the files that the model has."""
        with self._explained():
            return Path(
                hub.snapshot_download(self._name, revision=self.commit, allow_patterns=[*names])
            )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            chain = [*causes(error)]
            if refusal := next(filter(None, map(self._refusal, chain)), None):
                raise InputError(f"{self._field}: {refusal}") from None
            unreached = errors.RevisionResolutionError, errors.LocalEntryNotFoundError
            if not any(isinstance(it, (*unreached, httpx.HTTPError)) for it in chain):
                raise
            kind = DataOutage if self._was_read else InputError
            raise kind(f"{self._field}: {self._outage(chain[-1])}") from None

    def _refusal(self, error: BaseException) -> str | None:
        name, token = self._name, "set `HF_TOKEN` where the worker runs"
        match error:
            case errors.GatedRepoError():
                return f"{name} is gated. Accept its terms on its page on the hub, and {token}."
            case errors.RevisionNotFoundError():
                return f"{name} has no revision `{self._wanted}`. Correct it, or leave it out."
            case errors.RepositoryNotFoundError():
                return f"the hub has no model {name}. Check the name or, if it is private, {token}."
            case errors.HFValidationError():
                return f"{name} is not a name on the hub. {error}"
            case errors.HfHubHTTPError():
                status = error.response.status_code
                if status < _SERVER_ERROR and status != _TOO_MANY_REQUESTS:
                    gate = "gated, private or not offered there" if status == _FORBIDDEN else "gone"
                    return (
                        f"the hub refuses {name} (HTTP {status}), which may be {gate}. Check the "
                        f"name, and {token} if it needs one."
                    )
        return None

    def _outage(self, cause: BaseException) -> str:
        why = f"the hub at {urlsplit(constants.ENDPOINT).hostname} cannot be reached"
        why += f" ({type(cause).__name__})"
        return (
            f"{self._name} is not in the worker's cache, and "
            f"{'`HF_HUB_OFFLINE` is set' if constants.HF_HUB_OFFLINE else why}. Connect the "
            "worker, set `HF_ENDPOINT` to a mirror, or give the model as {path: FOLDER}."
        )
