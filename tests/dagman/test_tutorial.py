"""Each shell block of the tutorial prints the text block that follows it."""

import re
from pathlib import Path

TUTORIAL = Path(__file__).parents[2] / "docs/how-to/dags.md"
DIVIDER = "@@@\n"


def test_the_tutorial_does_what_it_says(cluster, tmp_path):
    steps = re.findall(r"```sh\n(.*?)```\n```text\n(.*?)```", TUTORIAL.read_text(), re.DOTALL)
    assert len(steps) == TUTORIAL.read_text().count("```sh") > 0
    script = f"echo {DIVIDER}".join(commands for commands, _ in steps)
    done = cluster.run("bash", "-e", "-c", script, cwd=tmp_path)
    assert (done.stdout.split(DIVIDER), done.stderr) == ([shown for _, shown in steps], "")
