import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.cluster import Cluster, can_mount
from tests.nodeagent.moving.jobs import IDIOMS


@pytest.fixture(scope="session")
def heavy_programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("heavy")
    for name, flags in (("heavy", []), ("heavy-static", ["-static"])):
        subprocess.run(["cc", "-O1", *flags, "-o", folder / name, IDIOMS / "heavy.c"], check=True)
    shutil.copy(folder / "heavy", folder / "gauge")
    return folder


@contextmanager
def two_nodes(programs, lease, cables):
    """They have no view, and each has its own private/ if this user can mount one."""
    with tempfile.TemporaryDirectory(prefix="moving-") as name:
        folder = Path(name).resolve()
        folder.chmod(0o755)
        (folder / "programs").symlink_to(programs)
        (folder / "private").mkdir()
        cluster = Cluster(
            folder,
            nodes=2,
            master_slots=2,
            settings=f"lease = {lease}\nview = false\n",
            cables=cables,
            private=folder / "private" if can_mount() else None,
        )
        (cluster.home / "pe").mkdir()
        (cluster.home / "pe/pairs").write_text("pe_name pairs\nslots 99\nallocation_rule 2\n")
        with cluster:
            yield cluster


@pytest.fixture(scope="module")
def shared_pair(heavy_programs):
    with two_nodes(heavy_programs, lease=600, cables=False) as cluster:
        yield cluster


@pytest.fixture
def pair(shared_pair):
    """For a test that breaks nothing."""
    yield shared_pair
    shared_pair.run("qdel", "-u", "*")


@pytest.fixture
def fragile(heavy_programs):
    """For a test that breaks things and lasts less than the lease."""
    with two_nodes(heavy_programs, lease=60, cables=True) as cluster:
        yield cluster


@pytest.fixture
def impatient(heavy_programs):
    with two_nodes(heavy_programs, lease=3, cables=True) as cluster:
        yield cluster
