"""What a job can need that only a worker's operator can give: networks, and leave to read."""

from collections.abc import Collection

from gradrail.errors import FieldProblem

from . import Spec
from .base import suggest
from .data import as_folder, is_allowed
from .networks import Custom


def needs(spec: Spec) -> tuple[str | None, str | None]:
    """The name of its custom networks, and the address of its data."""
    network = spec.model.name if isinstance(spec.model, Custom) else None
    return network, spec.data.uri and as_folder(spec.data.uri)


def unprovided(
    network: str | None, uri: str | None, networks: Collection[str], prefixes: Collection[str]
) -> FieldProblem | None:
    if network and network not in networks:
        remedy = suggest(network, sorted(networks)) if networks else "Add them with --plugin FILE."
        message = f"no worker has networks named `{network}`. {remedy}"
        return FieldProblem(field="model.name", message=message)
    if uri and not is_allowed(uri, prefixes):
        allowed = f"They may read under: {', '.join(sorted(prefixes))}. " if prefixes else ""
        message = (
            f"no worker may read {uri.rstrip('/')}. {allowed}"
            "A worker's operator allows a prefix with --allow-uri; `data.path` needs none."
        )
        return FieldProblem(field="data.uri", message=message)
    return None
