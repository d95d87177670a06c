"""The engine on `jax.jit` and `jax.sharding`."""
