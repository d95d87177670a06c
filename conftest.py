"""What the tests and the fault runs in `benchmarks/` share."""

import pytest

from tests.support.cluster import Cluster


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path, "--lease-seconds", 5) as cluster:
        yield cluster
