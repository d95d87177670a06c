"""The private parts of JAX that the engine needs, for lack of a public way."""

from jax._src import distributed, xla_bridge
from jax.extend.backend import register_backend_factory
from jaxlib._jax import make_gloo_tcp_collectives


def listen_for_cpu_peers_on(host: str | None) -> None:
    """Has the CPUs of a gang exchange sums at this address, or nowhere if it is None.

    JAX would use whatever the machine's name resolves to, which is often loopback.
    """

    def make_client() -> object:
        client = distributed.global_state.client
        collectives = make_gloo_tcp_collectives(client, hostname=host or "localhost")
        return xla_bridge.make_cpu_client(collectives)

    register_backend_factory("cpu", make_client, priority=0, fail_quietly=False)
