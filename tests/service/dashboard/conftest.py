"""The pages in Chromium, with the worker played by the test."""

import pytest

from tests.support.browser import open_page


@pytest.fixture
def database_url(tmp_path):
    return f"sqlite:///{tmp_path}/gradrail.db"


@pytest.fixture
def page(url):
    """A test fails if the page raised, broke its security policy, or asked another host."""
    with open_page(url) as page:
        page.visit = lambda address: page.goto(f"{url}/#{address}")
        yield page
        assert [it for it in page.errors if "Failed to load resource" not in it] == []
        assert page.strays == []
