import tests.support.training  # noqa: F401 (splits the CPU into logical devices)
