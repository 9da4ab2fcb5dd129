"""The shared cluster, a clean start, seeded property tests, and --no-skips."""

import platform

import pytest
from hypothesis import settings

from tests.cluster import Cluster
from tests.inheritance import start_afresh

start_afresh()

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# HTCondor's own library is published for x86_64 alone.
collect_ignore = [] if platform.machine() == "x86_64" else ["classad/test_against_htcondor.py"]


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="count a skipped test as failed")


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as running:
        yield running


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and call.when == "call":
        for value in item.funcargs.values():
            if isinstance(value, Cluster):
                report.sections.append(("the cluster's story", value.story()))
    return _refuse_skip(item.config, report)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _refuse_skip(collector.config, (yield))


def _refuse_skip(config, report):
    if report.skipped and config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"--no-skips: {report.longrepr[-1]}"
    return report
