import re
from pathlib import Path
from typing import get_args

import pytest

from docs import spec_reference
from gradrail._spec import parse_spec
from gradrail._spec.documents import load_document
from gradrail._spec.search import Search
from gradrail.service.queue.recovery import Interruption
from gradrail.trainer.loop.judge import LearningAlert

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]


def test_the_spec_reference_is_up_to_date():
    assert spec_reference.PAGE.read_text() == spec_reference.page(), "run `make docs`"


def test_every_spec_in_the_docs_is_valid():
    blocks = [b for page in PAGES for b in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.S)]
    minimal = {"task": "wgan", "data": {"builtin": "digits"}}
    specs = [minimal | load_document(block.encode(), is_json=False) for block in blocks]
    assert [(Search(**spec.pop("search", {})), parse_spec(spec)) for spec in specs]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for name, anchor in re.findall(r"\]\(([^)#]+)#?([^)]*)\)", page.read_text()):
        text = (page.parent / name).read_text(errors="replace")
        headings = re.findall(r"^#+ (.*)", text, re.M)
        assert anchor in ["", *(heading.lower().replace(" ", "-") for heading in headings)]


def test_the_runbook_has_every_alert_that_the_code_can_raise():
    source = "".join(
        p.read_text() for part in ("service", "trainer") for p in (ROOT / part).rglob("*.py")
    )
    kinds = set(re.findall(r'(?:Alert\(\s*kind=|journal\.alert\(\s*tx,\s*job,\s*)"(\w+)"', source))
    kinds |= {*get_args(Interruption), *get_args(LearningAlert)}
    table = (ROOT / "docs/reference/runbook.md").read_text().split("## ")[1]
    assert set(re.findall(r"^\| `(\w+)`", table, re.M)) == kinds
