"""A reader who follows a page succeeds: its TOML is the configuration, and its examples run."""

import re
import sys
import textwrap
from pathlib import Path

import pytest

from tests import tutorial
from tests.cluster import Cluster

ROOT = Path(__file__).parent.parent
SITES = ("department", "from-grid-engine", "job-trees", "parallel-jobs", "test-lab")
PAGES = [
    *(ROOT / f"docs/how-to/{name}.md" for name in SITES),
    *(ROOT / f"docs/reference/{name}.md" for name in ("api", "slurm")),
]
MARKDOWN = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), ROOT / "nodeagent/native/README.md"]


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


def test_the_tutorial_on_a_laptop_prints_what_bash_does(tmp_path):
    with Cluster(tmp_path, nodes=0, master_slots=2) as laptop:
        said = laptop.run("bash", "-ec", tutorial.commands("On your laptop"), check=True).stdout
        alone = laptop.run("bash", "compress.sh", check=True).stdout
    assert len(alone.splitlines()) == 3
    assert said.startswith(alone) and said.endswith(alone)
    assert "20 programs: none moved" in said
    assert "`xz --test numbers` ended with status 1" in said


def test_the_readme_shows_the_tutorials_script():
    readme = tutorial.with_less_to_compress((ROOT / "README.md").read_text())
    assert textwrap.indent(tutorial.SCRIPT, "    ") in readme


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in MARKDOWN:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose(page)):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    pages = [str(page.relative_to(ROOT)) for page in ROOT.glob("docs/**/*.md")]
    assert not [page for page in pages if f"({page})" not in readme]
