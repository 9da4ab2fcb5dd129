import shutil
import tempfile
from pathlib import Path

import pytest

from tests.cluster import Cluster, without_cgroups
from tests.nodeagent.stand_in import StandIn


@pytest.fixture(scope="module", params=["cgroups", "no-cgroups"])
def any_cluster(tmp_path_factory, request):
    wanted = request.param == "cgroups"
    wrapper = () if wanted else without_cgroups()
    with Cluster(tmp_path_factory.mktemp("any"), nodes=1, wrapper=wrapper) as cluster:
        if cluster.has_cgroups() != wanted:
            pytest.skip(f"this user cannot start an agent with {request.param}")
        yield cluster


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
    if hello.enforcement.startswith("cgroup") != (request.param == "cgroups"):
        pytest.skip(hello.enforcement)
    return stand_in
