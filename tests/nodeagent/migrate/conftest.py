import contextlib
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.nodeagent.migrate.hosts import IDIOMS, Hosts


@pytest.fixture(scope="session")
def heavy_programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("heavy")
    for name, flags in (("heavy", []), ("heavy-static", ["-static"])):
        subprocess.run(["cc", "-O1", *flags, "-o", folder / name, IDIOMS / "heavy.c"], check=True)
    return folder


@contextlib.contextmanager
def started(programs, lease, cables):
    home = Path(tempfile.mkdtemp(prefix="hosts-")).resolve()
    home.chmod(0o755)
    hosts = Hosts(home, programs, lease, cables)
    yield hosts
    hosts.close()
    shutil.rmtree(home)


@pytest.fixture(scope="module")
def hosts(heavy_programs):
    with started(heavy_programs, lease=600, cables=False) as running:
        yield running


@pytest.fixture
def fragile_hosts(heavy_programs):
    """For a test that breaks things and lasts less than the lease."""
    with started(heavy_programs, lease=60, cables=True) as running:
        yield running


@pytest.fixture
def impatient_hosts(heavy_programs):
    with started(heavy_programs, lease=3, cables=True) as running:
        yield running
