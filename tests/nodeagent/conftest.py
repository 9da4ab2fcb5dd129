import shutil
import tempfile
from pathlib import Path

import pytest

from tests.nodeagent.stand_in import StandIn


@pytest.fixture
def stand_in():
    """A spooler whose agent has yet to be started, in a place that other users can reach."""
    home = Path(tempfile.mkdtemp(prefix="agent-")).resolve()
    home.chmod(0o1777)
    spooler = StandIn(home)
    yield spooler
    spooler.close()
    shutil.rmtree(home)


@pytest.fixture
def node(stand_in):
    stand_in.start()
    return stand_in


@pytest.fixture(params=["cgroups", "no-cgroups"])
def any_node(stand_in, request):
    hello = stand_in.start(request.param)
    if request.param == "cgroups" and not hello.enforcement.startswith("cgroup"):
        pytest.skip(hello.enforcement)
    return stand_in
