"""What an admin defines with qconf is checked, kept, and run around jobs."""

import getpass

import pytest

from tests.cluster import Cluster, eventually

STEP = """#!/bin/sh
cd "$(dirname "$0")"
echo "$*" >> log
echo "$1 says hello"
[ -e "$1.exit" ] || exit 0
status=$(cat "$1.exit"); rm "$1.exit"; exit "$status"
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A cluster whose queues these tests may change and close."""
    with Cluster(tmp_path_factory.mktemp("qconf"), nodes=2, slots=2) as running:
        yield running


class Environment:
    """The parallel environment `trial`, whose scripts log their arguments."""

    def __init__(self, cluster, folder):
        self.cluster, self.folder, self.step = cluster, folder, folder / "step.sh"
        self.step.write_text(STEP)
        self.step.chmod(0o755)
        (folder / "log").touch()

    def load(self, option="-Mp", **changes):
        fields = {
            "pe_name": "trial",
            "slots": 99,
            "start_proc_args": f"{self.step} start",
            "stop_proc_args": f"{self.step} stop",
            "allocation_rule": "$fill_up",
        } | changes
        (self.folder / "trial").write_text("".join(f"{k} {v}\n" for k, v in fields.items()))
        return self.cluster.run("qconf", option, "trial", cwd=self.folder)

    def submit(self, *options, slots="2", command="./step.sh job"):
        words = ("qsub", "-terse", "-cwd", "-N", "a", "-pe", "trial", slots, *options)
        return self.cluster.run(*words, "-b", "y", command, cwd=self.folder).stdout.strip()

    def finish(self, job):
        eventually(lambda: self.cluster.run("qstat", "-j", job).returncode == 1)

    def failures(self, job):
        lines = self.cluster.run("qacct", "-j", job).stdout.splitlines()
        return [int(line.split()[1]) for line in lines if line.startswith("failed")]

    @property
    def log(self):
        return (self.folder / "log").read_text().splitlines()


@pytest.fixture
def trial(site, tmp_path):
    environment = Environment(site, tmp_path)
    assert environment.load("-Ap").returncode == 0
    site.run("qconf", "-aattr", "queue", "pe_list", "trial", "all.q", check=True)
    yield environment
    site.run("qdel", "-u", "*")
    eventually(lambda: not site.run("qstat").stdout)
    site.run("qmod", "-cq", "all.q", check=True)
    site.run("qconf", "-dattr", "queue", "pe_list", "trial", "all.q", "-dp", "trial", check=True)


def shown(cluster, *query):
    text = cluster.run("qconf", *query, check=True, env={"SGE_SINGLE_LINE": "1"}).stdout
    return dict(line.split(None, 1) for line in text.splitlines())


def test_scripts_surround_the_job_and_keep_their_output(trial):
    trial.finish(job := trial.submit())
    assert trial.log == ["start", "job", "stop"]
    assert (trial.folder / f"a.po{job}").read_text() == "start says hello\nstop says hello\n"


def test_scripts_get_their_variables(trial):
    trial.load(start_proc_args=f"{trial.step} $job_id $job_name $pe --slots=$pe_slots $sge_cell")
    trial.finish(job := trial.submit())
    assert trial.log[0] == f"{job} a trial --slots=2 default"


def test_range_gets_the_most_that_the_environment_allows(trial):
    trial.load(slots=3)
    trial.finish(trial.submit(slots="2-8", command="./step.sh $NSLOTS"))
    assert trial.log == ["start", "3", "stop"]


def test_failed_start_closes_one_queue_instance_until_it_is_cleared(site, trial):
    (trial.folder / "start.exit").write_text("1")
    trial.finish(job := trial.submit())
    assert trial.log == ["start", "stop", "start", "job", "stop"]
    assert trial.failures(job) == [10, 0]
    assert len(site.run("qselect", "-qs", "E").stdout.split()) == 1
    assert f"job {job}'s failure" in site.run("qstat", "-explain", "E").stdout
    site.run("qmod", "-cq", "all.q", check=True)
    assert site.run("qselect", "-qs", "E").returncode == 1


def test_start_that_exits_99_runs_again(trial):
    (trial.folder / "start.exit").write_text("99")
    trial.finish(job := trial.submit())
    assert trial.failures(job) == [25, 0]


def test_start_that_exits_100_keeps_the_job_and_says_why(site, trial):
    (trial.folder / "start.exit").write_text("100")
    job = trial.submit()
    eventually(lambda: "exit_status of pe_start = 100" in site.run("qstat", "-j", job).stdout)
    assert trial.log == ["start", "stop"]


def test_failed_stop_is_in_the_accounts(trial):
    (trial.folder / "stop.exit").write_text("1")
    trial.finish(job := trial.submit())
    assert trial.failures(job) == [13]


def test_stop_runs_after_qdel(site, trial):
    job = trial.submit(command="./step.sh job; sleep 600")
    eventually(lambda: "job" in trial.log)
    site.run("qdel", job, check=True)
    trial.finish(job)
    assert trial.log == ["start", "job", "stop"]


def test_access_list_keeps_a_user_out_until_it_changes(site, trial):
    site.run("qconf", "-au", f"{getpass.getuser()},other", "barred", check=True)
    job = trial.submit("-h")
    assert trial.load(xuser_lists="barred").returncode == 0
    site.run("qrls", job, check=True)
    assert "does not admit" in site.run("qstat", "-j", job).stdout
    assert "still referenced" in site.run("qconf", "-dul", "barred").stderr
    site.run("qconf", "-du", getpass.getuser(), "barred", check=True)
    trial.finish(job)


def test_bad_definition_is_refused_with_its_line_and_the_old_one_stays(site, trial):
    answer = trial.load(slots="many")
    assert (answer.returncode, answer.stderr.split()[:2]) == (1, ["error:", "trial:2:"])
    assert shown(site, "-sp", "trial")["slots"] == "99"


def test_unknown_access_list_is_refused(trial):
    assert trial.load(user_lists="nosuch").stderr.startswith('Userset "nosuch" does not exist')


def test_field_without_effect_gets_a_hint(trial):
    answer = trial.load(qsort_args="libsort.so compare")
    assert answer.returncode == 0
    assert 'hint: "qsort_args' in answer.stderr


def test_editor_changes_a_definition_and_leaves_no_file(site, trial, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    editor = {"EDITOR": "sed -i s/99/7/", "TMPDIR": str(scratch)}
    site.run("qconf", "-mp", "trial", env=editor, check=True)
    assert shown(site, "-sp", "trial")["slots"] == "7"
    assert site.run("qconf", "-mp", "trial", env=editor).stderr == "file unchanged\n"
    assert not list(scratch.iterdir())


def test_definition_survives_a_killed_spooler(site, trial):
    site.kill()
    site.up()
    assert shown(site, "-sp", "trial")["slots"] == "99"
    trial.finish(trial.submit())
    assert trial.log == ["start", "job", "stop"]


def test_queue_is_copied_changed_by_host_and_deleted(site, tmp_path):
    copy = site.run("qconf", "-sq", "all.q").stdout.replace("all.q", "short.q")
    (tmp_path / "short").write_text(copy)
    site.run("qconf", "-Aq", tmp_path / "short", check=True)
    site.run("qconf", "-mattr", "queue", "slots", "2", "short.q", check=True)
    site.run("qconf", "-aattr", "queue", "slots", "[node1=0]", "short.q", check=True)
    site.run("qconf", "-mattr", "queue", "slots", "1", "short.q@node2", check=True)
    assert shown(site, "-sq", "short.q")["slots"] == "2,[node1=0],[node2=1]"
    assert site.run("qselect", "-q", "short.q", "-l", "slots=1").stdout == "short.q@node2\n"
    site.run("qconf", "-purge", "queue", "slots", "short.q@node1", check=True)
    assert shown(site, "-sq", "short.q@node1")["slots"] == "2"
    site.run("qconf", "-dq", "short.q", check=True)
    assert site.run("qconf", "-sql").stdout == "all.q\n"
