"""Seeded random file calls give through views what they give on a disk."""

from pathlib import Path

import pytest

from tests.nodeagent.view import mounted, random_calls

CALLS = {"write", "read", "rename", "link", "setxattr", "fallocate", "map", "flock", "lock", "list"}


@pytest.mark.parametrize("hosts", ["view0", "view0 view1", "view0 view1 master"])
def test_views_answer_as_a_disk_does(folder, hosts):
    program = Path(random_calls.__file__).read_text()
    said = mounted.run(folder, 2, mounted.PYTHON, "-c", program, "1-8", 400, *hosts.split())
    assert set(said.split()) >= CALLS
