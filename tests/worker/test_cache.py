import hashlib
import os

import pytest

from gradrail import GradrailError
from gradrail.worker.cache import Cache


@pytest.fixture
def fetch(tmp_path):
    def fetch(content, arrives_as=None):
        def download(path):
            fetch.downloads.append(content)
            path.write_bytes(arrives_as or content)

        return Cache(tmp_path, max_bytes=10).fetch(hashlib.sha256(content).hexdigest(), download)

    fetch.downloads = []
    return fetch


def test_a_dataset_is_downloaded_once_and_again_if_its_copy_is_damaged(fetch):
    assert fetch(b"data") == fetch(b"data")
    assert fetch.downloads == [b"data"]
    fetch(b"data").write_bytes(b"dat")
    assert fetch(b"data").read_bytes() == b"data"


def test_a_damaged_download_is_not_kept(fetch, tmp_path):
    with pytest.raises(GradrailError, match="damaged on its way"):
        fetch(b"data", arrives_as=b"dat")
    assert list(tmp_path.iterdir()) == []


def test_a_full_cache_drops_what_was_used_longest_ago(fetch):
    paths = [fetch(b"aaaa"), fetch(b"bbbb")]
    for age, path in enumerate(paths):
        os.utime(path, (age, age))
    fetch(b"aaaa")
    paths.append(fetch(b"cccc"))
    assert [path.exists() for path in paths] == [True, False, True]
