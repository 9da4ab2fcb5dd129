"""A reader who follows a page succeeds: its TOML is the configuration, and its examples run."""

import re
import sys
from pathlib import Path

import pytest

from tests.cluster import Cluster

ROOT = Path(__file__).parent.parent
PAGES = [*sorted((ROOT / "docs/sites").glob("*.md")), ROOT / "docs/api.md"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_pages_examples_work(page, tmp_path):
    blocks = re.findall(r"(?ms)^```(toml|sh|python)\n(.*?)^```", page.read_text())
    settings = "".join(text for kind, text in blocks if kind == "toml")
    examples = [(kind, text) for kind, text in blocks if kind != "toml"]
    assert examples
    with Cluster(tmp_path, settings=settings) as cluster:
        for kind, text in examples:
            cluster.run(
                *(("bash", "-e") if kind == "sh" else (sys.executable,)), "-c", text, check=True
            )


def test_every_link_between_pages_leads_somewhere():
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")):
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
