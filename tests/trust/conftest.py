"""The promise that a script gives its laptop result or fails with the cause, as users meet it."""

import pytest

from tests.testbed import Testbed, obstacle


@pytest.fixture(autouse=True, scope="module")
def needs_testbed():
    if why := obstacle():
        pytest.skip(why)


@pytest.fixture(scope="module")
def shared():
    with Testbed(nodes=1) as running:
        yield running


@pytest.fixture
def testbed(shared):
    """For a test that harms no host. The next one finds no jobs, and the default settings."""
    yield shared
    shared.run("qdel", "-u", "*")
    shared.client.wait(*(job.id for job in shared.client.jobs()), timeout=60)
    if (shared.home / "bpspool.toml").read_text():
        shared.reconfigure("")
