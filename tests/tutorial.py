"""The tutorial's commands. Each part is run by the tests that have the machines for it."""

import re
from pathlib import Path

PAGE = (Path(__file__).parent.parent / "docs/tutorial.md").read_text()


def with_less_to_compress(text):
    return text.replace("seq 500000", "seq 500")


def commands(heading):
    part = PAGE.split(f"\n## {heading}\n")[1].partition("\n## ")[0]
    return with_less_to_compress("".join(re.findall(r"(?ms)^```sh\n(.*?)^```", part)))


SCRIPT = re.search(r"(?s)<<'END'\n(.*?)END\n", commands("On your laptop"))[1]
