"""A job on the shared cluster in which to give BProc's commands."""

import pytest


@pytest.fixture
def in_job(cluster, tmp_path):
    """Runs shell code on the master, in a job that has all three nodes or else the first."""

    def run(code, slots=12, **options):
        argv = ("run", "--slots", slots, "--placement", "master", "sh", "-c", code)
        return cluster.bpspool(*argv, cwd=tmp_path, **options)

    return run
