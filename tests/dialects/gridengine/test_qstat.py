"""What qstat, qacct, qhost and qmod show and do, beyond Grid Engine's own cases."""

from xml.etree import ElementTree

import pytest

from tests.cluster import Cluster, eventually


@pytest.fixture(scope="module")
def quiet(tmp_path_factory):
    """A cluster on which no other test's jobs are listed."""
    with Cluster(tmp_path_factory.mktemp("qstat"), nodes=2, slots=2) as running:
        yield running


@pytest.fixture
def submit(quiet, tmp_path):
    def submit(*options, command="sleep 600"):
        words = ("qsub", "-terse", "-cwd", *options, "-b", "y", command)
        return quiet.run(*words, cwd=tmp_path, check=True).stdout.split(".")[0].strip()

    yield submit
    quiet.run("qdel", "-u", "*")
    eventually(lambda: not quiet.run("qstat").stdout)


def rows(cluster, *options):
    listing = cluster.run("qstat", *options, check=True).stdout
    return [line.split() for line in listing.splitlines() if line[:7].strip().isdigit()]


def states(cluster):
    return [row[4] for row in rows(cluster)]


def test_million_tasks_are_one_line(quiet, submit):
    submit("-h", "-t", "1-1000000")
    assert [row[-1] for row in rows(quiet)] == ["1-1000000:1"]


def test_tasks_in_different_states_have_a_line_each(quiet, submit):
    job = submit("-t", "1-9", "-tc", "1")
    quiet.run("qhold", f"{job}.5", check=True)
    expected = [("r", "1"), ("qw", "2-4:1,6-9:1"), ("hqw", "5")]
    assert [(row[4], row[-1]) for row in rows(quiet)] == expected


def test_job_is_running_or_waiting_but_never_in_transfer(quiet, submit):
    submit("-t", "1-60", command="true")
    seen = set()
    while now := states(quiet):
        seen.update(now)
    assert seen <= {"r", "qw"}


def test_xml_cuts_nothing_and_escapes_everything(quiet, submit):
    name = "1st <run> & 'more' " + "x" * 80
    job = submit("-h", "-N", name, "-ac", "note=<&>")
    for options, field in (
        (("-r",), "JB_name"),
        (("-f",), "JB_name"),
        (("-j", job), "JB_job_name"),
    ):
        tree = ElementTree.fromstring(quiet.run("qstat", "-xml", *options, check=True).stdout)
        assert tree.findtext(f".//{field}") == name


def test_parallel_job_is_listed_under_each_of_its_nodes(quiet, submit):
    submit("-pe", "mpi", "3")
    assert sorted(row[-1] for row in rows(quiet, "-f")) == ["1", "2"]
    roles = quiet.run("qstat", "-g", "t").stdout
    assert (roles.count("MASTER"), roles.count("SLAVE")) == (1, 2)
    hosts = ElementTree.fromstring(quiet.run("qhost", "-j", "-q", "-F", "-xml").stdout)
    assert [host.get("name") for host in hosts if host.findall("job")] == ["node1", "node2"]


def test_queue_filter_keeps_the_jobs_that_suit_it(quiet, submit):
    submit("-h", "-q", "all.q@node1")
    second = submit("-h", "-l", "hostname=node2")
    assert [row[0] for row in rows(quiet, "-q", "*@node2")] == [second]
    assert [row[0] for row in rows(quiet, "-l", "h=node2")] == [second]


def test_ended_job_is_in_qacct_at_once_and_among_the_finished(quiet, submit):
    job = submit(command="exit 3")
    eventually(lambda: quiet.run("qstat", "-j", job).returncode == 1)
    assert "exit_status  3 " in quiet.run("qacct", "-j", job, check=True).stdout
    assert rows(quiet, "-s", "z")[-1][0] == job


def test_job_deleted_while_waiting_is_a_failure_in_qacct(quiet, submit):
    job = submit("-h", "-t", "1-1000000")
    quiet.run("qdel", job, check=True)
    record = quiet.run("qacct", "-j", job, check=True).stdout
    assert "taskid       1-1000000" in record
    assert "failed       100 " in record
    assert "exit_status  137 " in record


def test_sums_are_grouped_and_filtered(quiet, submit):
    submit("-sync", "y", "-A", "optics", "-pe", "smp", "2", command="true")
    heading, _, row = quiet.run("qacct", "-A", "optics", "-pe", "-slots").stdout.splitlines()
    assert heading.split()[:4] == ["PE", "SLOTS", "ACCOUNT", "WALLCLOCK"]
    assert row.split()[:3] == ["smp", "2", "optics"]


def test_clearing_an_error_exits_zero(quiet, submit):
    job = submit(command="test -e once && sleep 600; touch once; exit 100")
    eventually(lambda: states(quiet) == ["Eqw"])
    assert quiet.run("qmod", "-cj", job).returncode == 0
    eventually(lambda: states(quiet) == ["r"])


def test_only_a_rerunnable_job_is_rerun_without_force(quiet, submit):
    job = submit("-r", "n")
    assert "not rerunable" in quiet.run("qmod", "-rj", job).stdout
    quiet.run("qmod", "-f", "-rj", job, check=True)
    eventually(lambda: states(quiet) == ["Rr"])


def test_disabled_queue_starts_nothing_until_it_is_enabled(quiet, submit):
    quiet.run("qmod", "-d", "all.q@node1", check=True)
    submit("-q", "all.q@node1")
    assert quiet.run("qselect", "-qs", "d").stdout == "all.q@node1\n"
    assert states(quiet) == ["qw"]
    quiet.run("qmod", "-e", "all.q", check=True)
    eventually(lambda: states(quiet) == ["r"])


def test_job_of_another_dialect_is_listed(quiet, submit, tmp_path):
    (tmp_path / "native.sh").write_text("#!/bin/sh\nsleep 600\n")
    with quiet.start("bpspool", "run", "native.sh", cwd=tmp_path) as run:
        (row,) = eventually(lambda: rows(quiet, "-r"))
        assert "native.sh" in quiet.run("qstat", "-j", row[0], check=True).stdout
        quiet.run("qdel", row[0], check=True)
    assert run.returncode != 0


@pytest.mark.parametrize("command", ["qstat", "qacct", "qhost", "qselect", "qmod", "qconf"])
def test_unknown_option_is_refused_by_name(quiet, command):
    answer = quiet.run(command, "-nosuch")
    assert (answer.returncode, answer.stdout) == (1, "")
    assert '"-nosuch"' in answer.stderr
    assert f"usage: {command}" in quiet.run(command, "-help", check=True).stdout


@pytest.mark.parametrize("days", ["", "many", "9" * 30])
def test_days_that_are_no_number_are_refused(quiet, days):
    answer = quiet.run("qacct", "-d", days)
    assert answer.returncode == 1
    assert "-d takes a number" in answer.stderr
