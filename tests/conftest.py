import gc
import os
import secrets

import psycopg
import pytest
from hypothesis import settings

from tests.support.postgres import find_binaries, running_postgres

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


@pytest.fixture(scope="session")
def postgres():
    if not (binaries := find_binaries()):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL is not installed")
    with running_postgres(binaries) as url:
        yield url


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    """An empty database of each kind."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/gradrail.db"
    server, name = request.getfixturevalue("postgres"), f"test_{secrets.token_hex(6)}"
    with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{server}/{name}"
