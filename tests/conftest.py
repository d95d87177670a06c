import gc
import os
from tempfile import TemporaryDirectory

from hypothesis import settings

# faults/ takes these two variables away again, and compiles as a user's worker does.
# The tests' networks are tiny, so compiling them takes far longer than training them. This halves
# that time, here and in every trainer process.
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true "
    "--xla_cpu_parallel_codegen_split_count=1",
)
# Every replica and process of a test run then compiles a program only if none has before it. This
# takes the place of the workers' own caches, which the longer runs use.
if "TF_XLA_FLAGS" not in os.environ:
    PROGRAMS = TemporaryDirectory(prefix="gradrail-programs-")
    os.environ["TF_XLA_FLAGS"] = (
        f'--tf_xla_persistent_cache_directory="{PROGRAMS.name}" '
        "--tf_xla_persistent_cache_device_types=CPU"
    )
    os.environ["JAX_COMPILATION_CACHE_DIR"] = PROGRAMS.name
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
gc.set_threshold(100_000)  # tracing makes millions of objects, and few of them are garbage
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_runtest_teardown():
    """Collecting the TensorFlow graphs that tests leave can take 20 s, so they stay."""
    gc.freeze()
