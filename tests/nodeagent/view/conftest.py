import tempfile
from pathlib import Path

import pytest

from tests.nodeagent.view import mounted


@pytest.fixture
def folder():
    """For `mounted`: on a disk, and where its user can reach it."""
    if why := mounted.obstacle():
        pytest.skip(why)
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        yield Path(name)
