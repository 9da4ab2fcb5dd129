"""A job never succeeds without one of its programs, whatever its script makes of the status."""

import os
import signal
import subprocess

import pytest

from tests.cluster import can_mount, eventually
from tests.nodeagent.moving.jobs import Job, run

VICTIM = "./heavy run sh -c 'echo $PPID > keeper.new; mv keeper.new keeper; exec sleep 1000'"
CARELESS = {
    "bare wait": f"{VICTIM} & ./heavy & wait",
    "head of a pipeline": f"{VICTIM} | ./heavy cat",
    "or true": f"{VICTIM} || true",
    "substitution": f'echo "$({VICTIM})"',
}


def kill_keeper(job):
    eventually((job.directory / "keeper").exists)
    os.kill(job.pid_on_node((job.directory / "keeper").read_text().strip()), signal.SIGKILL)


def cause(cluster, job):
    return cluster.bpspool("why", job.id).stdout.partition("Cause:")[2]


@pytest.mark.parametrize("script", CARELESS.values(), ids=CARELESS)
def test_job_fails_and_names_the_program_and_its_node(pair, script):
    job = Job(pair, script, nodes=("node2",))
    kill_keeper(job)
    job.finish()
    assert job.status != 0
    assert "heavy was lost: it was killed on node2" in cause(pair, job)


def test_program_goes_elsewhere_from_a_node_that_can_start_no_keeper(pair):
    """That node's agent finds a file where it would put the keepers' sockets."""
    (folder,) = pair.folder.glob("**/node1/keepers")
    folder.rename(aside := folder.with_name("aside"))
    folder.touch()
    try:
        job = Job(pair, "for i in 1 2; do echo $i | ./heavy cat; done")
        job.finish()
    finally:
        folder.unlink()
        aside.rename(folder)
    moved = [each for each in pair.ask("trace", job.id)["programs"] if each["moved"]]
    assert (job.status, [each["host"] for each in moved]) == (0, ["node2", "node2"])


def test_lost_child_of_a_moved_program_fails_the_job(pair):
    """The driver's node is full after two children, so the third goes to the other."""
    child = "./heavy run sh -c 'echo \\$PPID >> parents; exec ./heavy await go'"
    job = Job(pair, f'touch parents; ./heavy run bash -c "{child} & {child} & {child} & wait"')
    noted = job.directory / "parents"
    eventually(lambda: noted.exists() and noted.read_text().count("\n") == 3)
    parents = noted.read_text().split()
    (keeper,) = (pid for pid in parents if parents.count(pid) == 1)
    os.kill(job.pid_on_node(keeper), signal.SIGKILL)
    job.shows("together with its keeper")
    job.go()
    job.finish()
    assert job.status != 0
    assert "heavy was lost" in cause(pair, job)


def test_rerunnable_job_runs_again_and_its_script_sees_no_failure(pair):
    job = Job(pair, f"[ -e keeper ] || {VICTIM}; echo status $?", rerunnable=True)
    kill_keeper(job)
    assert (job.finish(), job.status) == ("status 0\n", 0)


def test_what_the_end_of_a_job_kills_on_two_nodes_is_not_a_loss(pair):
    children = "for i in 1 2 3; do ./heavy append up x pause & done; wait"
    wait = 'until [ "$(cat up 2>&- | wc -l)" = 3 ]; do sleep 0.01; done'
    assert run(pair, f"./heavy run bash -c '{children}' & {wait}").status == 0


@pytest.mark.parametrize("recipe", ["sh gen > out", "sh gen | cat > out", "sh gen > out; true"])
def test_make_deletes_the_target_of_a_lost_program(pair, recipe):
    generator = f"cat > gen <<'END'\necho half; {VICTIM}\nEND"
    job = Job(pair, f"{generator}\nprintf 'out:\\n\\t{recipe}\\n' > Makefile; make -s")
    kill_keeper(job)
    job.finish()
    assert not (job.directory / "out").exists()


def test_ghost_that_gives_up_on_its_agent_fails_the_job_when_that_returns(impatient):
    job = Job(impatient, "./heavy say started pause || true; echo over")
    job.shows("started")
    impatient.kill("agent")
    job.shows("over")
    impatient.up()
    job.finish()
    assert job.status != 0
    assert "heavy was lost" in cause(impatient, job)


@pytest.mark.skipif(not can_mount(), reason="needs a small disk")
def test_output_that_a_full_disk_refuses_fails_the_job_by_name(pair, tmp_path):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4k", "tmpfs", tmp_path], check=True)
    try:
        job = run(pair, f"{{ ./heavy run seq 9999 & wait; }} > {tmp_path}/out 2>&1")
    finally:
        subprocess.run(["umount", "--lazy", tmp_path], check=True)
    assert job.status != 0
    assert f"({tmp_path}/out): No space left on device" in cause(pair, job)


def test_control_characters_in_a_path_do_not_reach_the_terminal(pair):
    job = run(pair, "$ghost --on node1 -- $'./\\e[2Jnonesuch'")
    assert job.output.startswith("bpspool: ./?[2Jnonesuch: ")
