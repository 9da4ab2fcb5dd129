"""DAGs on a real cluster: options, removal, and recovery from every kind of interruption."""

import json
import re

import psutil
import pytest

from tests.cluster import Cluster, eventually

STEP = """#!/bin/sh
cd '{folder}'
echo "$*" >>trace
while [ -e "$1.gate" ]; do sleep 0.05; done
[ ! -e "$1.fails" ]
"""
CHAIN = "JOB a s\nJOB b s\nJOB c s\nPARENT a CHILD b\nPARENT b CHILD c\n"


class DagFolder:
    def __init__(self, cluster, folder):
        self.cluster, self.folder = cluster, folder
        self.write("step", STEP.format(folder=folder)).chmod(0o755)
        self.write("s", f"executable = {folder}/step\narguments = $(JOB) $(more)\nqueue\n")
        self.write("trace")

    def write(self, name, text=""):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_text(text)
        return self.folder / name

    def read(self, name):
        return (self.folder / name).read_text()

    def run(self, *argv, **options):
        return self.cluster.run(*argv, cwd=self.folder, **options)

    def submit(self, *argv, text=None, **options):
        if text:
            self.write("x.dag", text)
        said = self.run("condor_submit_dag", *argv or ["x.dag"], check=True, **options).stdout
        return int(re.search(r"cluster (\d+)", said)[1])

    def finish(self, job):
        return self.cluster.bpspool("wait", job).returncode

    def trace(self):
        return self.read("trace").splitlines()

    def gated(self, text=CHAIN):
        """Submits it, and returns when b is running."""
        self.write("b.gate")
        job = self.submit(text=text)
        eventually(lambda: "b" in self.trace())
        return job

    def open_gate(self):
        (self.folder / "b.gate").unlink()

    def dagman(self):
        def is_ours(process):
            words, folder = process.info["cmdline"] or [], process.info["cwd"]
            return "spooler.dagman" in words and folder == str(self.folder)

        return next(filter(is_ours, psutil.process_iter(["cmdline", "cwd"])))


@pytest.fixture
def dags(cluster, tmp_path):
    return DagFolder(cluster, tmp_path)


def test_an_unknown_node_is_refused_before_any_file_is_written(dags):
    dags.write("x.dag", "JOB a s\nPARENT a CHILD z\n")
    done = dags.run("condor_submit_dag", "x.dag")
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr == 'ERROR: x.dag:2: unknown node "z"; define it with JOB\n'
    assert not list(dags.folder.glob("x.dag.*"))


def test_a_killed_dag_recovers(dags):
    job = dags.gated()
    dags.dagman().kill()
    dags.open_gate()
    assert (dags.finish(job), dags.trace()) == (0, ["a", "b", "c"])
    assert "RECOVERY" in dags.read("x.dag.dagman.out")


def test_a_job_whose_submission_the_journal_missed_is_found_again(dags):
    job = dags.gated()
    dags.run("condor_hold", job, check=True)
    eventually(lambda: dags.cluster.ask("why", job)["job"]["state"] == "held")
    entries = dags.read("x.dag.journal").splitlines(keepends=True)
    last = max(at for at, entry in enumerate(entries) if "Sending" in entry)
    dags.write("x.dag.journal", "".join(entries[: last + 1]) + '{"type":"Stan')
    dags.open_gate()
    dags.run("condor_release", job, check=True)
    assert (dags.finish(job), dags.trace()) == (0, ["a", "b", "c"])


def test_no_node_runs_twice_while_the_spooler_and_the_dag_are_killed(tmp_path):
    with Cluster(tmp_path / "cluster", nodes=1) as cluster:
        dags, names = DagFolder(cluster, tmp_path), [f"n{number}" for number in range(150)]
        dags.write("x.dag", "".join(f"JOB {name} s\n" for name in [*names, "b"]))
        dags.write("b.gate")
        job = dags.submit("-maxjobs", "6", "x.dag")
        for count in (10, 40, 70, 100):
            eventually(lambda count=count: len(dags.trace()) >= count)
            if count % 20:
                cluster.kill()
                cluster.up()
            else:
                dags.dagman().kill()
        dags.open_gate()
        assert (dags.finish(job), sorted(dags.trace())) == (0, sorted([*names, "b"]))


def test_removal_ends_the_nodes_runs_the_final_one_and_leaves_a_rescue_file(dags):
    job = dags.gated(CHAIN + "RETRY b 3\nFINAL f s\nSCRIPT PRE f step $DAG_STATUS $FAILED_COUNT")
    dags.run("condor_rm", job, check=True)
    dags.cluster.bpspool("wait", "--tree", job)
    assert dags.trace() == ["a", "b", "4 0", "f"]
    assert re.findall("^DONE .*", dags.read("x.dag.rescue001"), re.MULTILINE) == ["DONE a"]


def test_a_dag_in_the_queue_cannot_be_submitted_again(dags):
    job = dags.gated()
    assert f"as job {job}" in dags.run("condor_submit_dag", "-f", "x.dag").stderr
    dags.open_gate()
    assert (dags.finish(job), dags.trace()) == (0, ["a", "b", "c"])


def test_a_halt_file_lets_running_nodes_end_and_starts_no_more(dags):
    job = dags.gated()
    dags.write("x.dag.halt")
    dags.open_gate()
    assert (dags.finish(job), dags.trace()) == (1, ["a", "b"])
    assert (dags.finish(dags.submit()), dags.trace()) == (0, ["a", "b", "c"])


@pytest.mark.parametrize("words", [["-dorescuefrom", "1", "x.dag"], ["-f", "x.dag.rescue001"]])
def test_an_older_rescue_file_can_be_chosen_or_submitted(dags, words):
    fails = dags.write("b.fails")
    assert dags.finish(dags.submit(text=CHAIN)) == 1
    dags.write("x.dag.rescue002", "DONE a\nDONE b\n")
    fails.unlink()
    assert (dags.finish(dags.submit(*words)), dags.trace()) == (0, ["a", "b", "b", "c"])
    assert (dags.folder / "x.dag.rescue002.old").exists()


def test_several_files_run_as_one_dag_each_in_its_own_folder(dags):
    for folder in ("one", "two's $(x)"):
        dags.write(f"{folder}/s", "executable = ../step\narguments = $(JOB)\nqueue\n")
        dags.write(f"{folder}/y.dag", "JOB a s")
    dags.write("1.a.fails")
    assert dags.finish(dags.submit("-usedag", "two's $(x)/y.dag", "one/y.dag")) == 1
    assert sorted(dags.trace()) == ["0.a", "1.a"]
    assert dags.read("two's $(x)/y.dag_multi.rescue001").endswith("\nDONE 0.a\n")


def test_a_post_script_learns_why_a_job_gave_no_status(dags):
    dags.write("many", "executable = step\narguments = p$(Process)\nqueue 2\n")
    dags.write("p0.fails"), dags.write("p1.gate")
    text = "JOB a nowhere\nJOB m many\nJOB n s NOOP\nSCRIPT POST ALL_NODES step $JOB $RETURN"
    assert dags.finish(dags.submit(text=text)) == 0
    assert {"a -1001", "m 1", "n 0"} <= set(dags.trace())
    assert "nowhere: No such file" in dags.read("x.dag.dagman.out")


def test_a_variable_throttles_and_priorities_order(dags):
    text = "JOB a s\nJOB b s\nJOB c s\nPRIORITY b 9\nPRIORITY c 5\n"
    job = dags.submit(text=text, env={"_CONDOR_DAGMAN_MAX_JOBS_SUBMITTED": "1"})
    assert (dags.finish(job), dags.trace()) == (0, ["b", "c", "a"])


def test_a_node_moves_its_heavy_program(dags):
    dags.write("s", "executable = /bin/sh\narguments = \"-c 'echo | gzip >/dev/null'\"\nqueue\n")
    job = dags.submit(text="JOB a s")
    assert dags.finish(job) == 0
    programs = dags.cluster.ask("trace", dags.cluster.ask("dag", job)["nodes"][0]["job"])[
        "programs"
    ]
    assert [each["argv"][0] for each in programs if each["moved"]] == ["gzip"]


def test_the_graph_is_drawn_with_each_state(dags):
    diamond = "JOB a s\nJOB b s\nJOB c s DONE\nJOB d s\nPARENT a CHILD b c\nPARENT b c CHILD d\n"
    job = dags.gated(diamond + "DOT x.dot UPDATE\nNODE_STATUS_FILE x.status")
    eventually(lambda: "1 queued" in dags.cluster.bpspool("dag", job, check=True).stdout)
    drawn = re.sub(r" +job \d+", "", dags.cluster.bpspool("dag", job, check=True).stdout)
    assert drawn.splitlines()[1:] == [
        "[##########          ] 2/4 done, 1 waiting, 1 queued",
        "",
        "●    a  done",
        "├─╮",
        "│ ◐  b  queued",
        "● │  c  done",
        "╰─┤",
        "  ○  d  waiting",
    ]
    dags.open_gate()
    assert dags.finish(job) == 0
    assert '"b" -> "d";' in dags.read("x.dot") and "d (Done)" in dags.read("x.dot")
    assert "NodesDone = 4;" in dags.read("x.status")
    assert json.loads(dags.read("x.dag.metrics"))["jobs_succeeded"] == 4


def test_condor_q_counts_the_nodes_that_are_done(dags):
    job = dags.gated(CHAIN + "JOB n s NOOP")
    counts = (
        "condor_q",
        "-constraint",
        f"ClusterId == {job}",
        "-af",
        "DAG_NodesDone",
        "DAG_NodesTotal",
    )
    eventually(lambda: dags.run(*counts).stdout == "2 4\n")
    assert re.search(rf"x.dag\+{job} .* 2 +1 +_ +(_ +)?4 ", dags.run("condor_q").stdout)
    dags.open_gate()
    assert dags.finish(job) == 0


def test_scripts_get_the_chosen_variables_and_can_be_deferred_and_logged(dags):
    script = '#!/bin/sh\necho "$A,$B,$C,$D"\ntest -e again || { touch again; exit 4; }\n'
    dags.write("show", script).chmod(0o755)
    dags.write(
        "x.dag", "JOB a s NOOP\nSCRIPT DEFER 4 0 DEBUG log ALL PRE a show\nENV SET A=it's $(x)"
    )
    words = ("-include_env", "B", "-insert_env", "C=3", "x.dag")
    assert dags.finish(dags.submit(*words, env={"B": "2", "D": "4"})) == 0
    assert dags.read("log") == "it's $(x),2,3,\n" * 2


def test_a_script_that_a_hold_cuts_off_has_not_failed(dags):
    job = dags.gated("JOB a s\nSCRIPT POST a step b")
    dags.run("condor_hold", job, check=True)
    eventually(lambda: dags.cluster.ask("why", job)["job"]["state"] == "held")
    dags.open_gate()
    dags.run("condor_release", job, check=True)
    assert (dags.finish(job), dags.trace()) == (0, ["a", "b", "b"])


def test_a_job_can_submit_a_dag(dags):
    dags.write("x.dag", CHAIN)
    dags.write("job.sh", "#!/bin/sh\ncondor_submit_dag x.dag && condor_wait x.dag.dagman.log\n")
    dags.run("bpspool", "run", "job.sh", check=True)
    assert dags.trace() == ["a", "b", "c"]


def test_a_refused_option_leaves_the_rescue_file_alone(dags):
    dags.write("x.dag", CHAIN)
    rescue = dags.write("x.dag.rescue001", "DONE a\n")
    done = dags.run("condor_submit_dag", "-f", "-notification", "sometimes", "x.dag")
    assert (done.returncode, "sometimes" in done.stderr, rescue.exists()) == (1, True, True)
