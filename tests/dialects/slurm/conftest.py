import pytest

from tests.dialects.slurm.user import SlurmUser


@pytest.fixture(scope="session")
def commands(cluster):
    cluster.bpspool("link", cluster.folder / "slurm", "--dialect", "slurm", check=True)
    return cluster.folder / "slurm"


@pytest.fixture
def slurm(cluster, commands, tmp_path):
    user = SlurmUser(cluster, commands, tmp_path)
    yield user
    if user.jobs:
        user.run("scancel", "-s", "KILL", *user.jobs)
