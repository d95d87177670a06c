import gc
import os

from hypothesis import settings

# The tests' networks are tiny, so compiling them takes far longer than training them. This halves
# that time, here and in every trainer process. The benchmarks run with XLA's defaults.
os.environ.setdefault(
    "XLA_FLAGS", "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup():
    """Collecting the TensorFlow graphs that earlier tests left can take 20 s, so they stay."""
    gc.freeze()
