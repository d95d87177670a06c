from tests.support.cluster import ENGINE

collect_ignore = [name for name in ("tensorflow", "jax") if name != ENGINE]
