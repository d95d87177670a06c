"""What a job can need from a worker's operator: custom networks, and permission to read data."""

from collections.abc import Collection

from gradrail.errors import FieldProblem

from . import Spec
from .base import suggest
from .data import as_folder, is_allowed

# Stands among the names of networks for any that a job brings as its own code.
ANY_CODE = "*"


def needs(spec: Spec) -> tuple[str | None, str | None]:
    """Returns the name of the job's custom networks and its data's address. Either may be None."""
    plugin = spec.custom.name if spec.custom else None
    return ANY_CODE if spec.code else plugin, spec.data.uri and as_folder(spec.data.uri)


def unprovided(
    network: str | None, uri: str | None, networks: Collection[str], prefixes: Collection[str]
) -> FieldProblem | None:
    """Returns the problem if the network is not available or the address not allowed, else None."""
    if network == ANY_CODE and network not in networks:
        message = (
            "no worker may run a job's own code. Start one with --allow-code, or have its operator "
            "add the file with --plugin and leave `code` out."
        )
        return FieldProblem(field="code", message=message)
    if network and network not in networks:
        plugins = sorted(set(networks) - {ANY_CODE})
        remedy = suggest(network, plugins) if plugins else "Add them with --plugin FILE."
        remedy += " Or send them with the job: `code: {path: FILE}`." * (ANY_CODE in networks)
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
