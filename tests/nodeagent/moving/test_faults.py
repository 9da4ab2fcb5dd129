"""Cut cables, restarted agents and killed processes."""

import os
import signal

import pytest

from tests.cluster import eventually, is_running
from tests.nodeagent.moving.jobs import Job, run

ECHO_UNTIL_GO = """
    i=0
    until [ -e go ]; do seq $((i + 1)) $((i += 50000)); done |
        ./heavy cat | awk '$1 != NR { print "wrong at", NR; exit }
                           NR % 100000 == 0 { print NR > "progress"; fflush("progress") }'
    echo "${PIPESTATUS[*]} $(wc -l < $HEAVY_LOG)"
"""
REPORT_PIDS = (
    "./heavy run sh -c 'echo $$ $PPID started; exec sleep 1000' & echo $! > ghost; wait $!"
)


def await_progress(job):
    path = job.directory / "progress"
    eventually(path.exists)
    size = path.stat().st_size
    eventually(lambda: path.stat().st_size > size + 30 or job.output)


def restart_node(cluster):
    cluster.kill("node1")
    cluster.start_agent("node1")


def restart_master(cluster):
    cluster.kill("agent")
    cluster.up()


def program_and_keeper(job):
    job.shows("started")
    eventually((job.directory / "ghost").read_text)
    eventually(lambda: job.programs[0].moved)  # The node writes the output file itself.
    return [job.pid_on_node(pid) for pid in job.output.split()[:2]]


BREAKS = {
    "link": lambda cluster: cluster.cables["node1"].snap(),
    "node's agent": restart_node,
    "master's agent": restart_master,
}


@pytest.mark.parametrize("cause", BREAKS.values(), ids=BREAKS)
def test_stream_resumes_with_no_byte_lost_or_repeated(fragile, cause):
    job = Job(fragile, ECHO_UNTIL_GO, nodes=("node1",))
    for _ in range(3):
        await_progress(job)
        cause(fragile)
    job.go()
    assert job.finish() == "0 0 0 1\n"


def test_programs_start_once_each_while_the_link_keeps_breaking(fragile):
    job = Job(fragile, "for i in $(seq 40); do ./heavy append ran $i say $i; done", ("node1",))
    for count in range(2, 40, 3):
        job.shows(f"\n{count}\n")
        fragile.cables["node1"].snap()
    assert job.finish().split() == [str(number) for number in range(1, 41)]
    assert (job.directory / "ran").read_text() == job.output


def test_ghost_fails_after_the_lease_and_names_the_node(impatient):
    job = Job(impatient, REPORT_PIDS + "; echo status $?; ./heavy await go")
    program, _ = program_and_keeper(job)
    node = job.programs[0].host
    impatient.cables[node].cut = True
    job.shows("status 137")
    assert f"bpspool: ./heavy: lost contact with {node}" in job.output.splitlines()[1]
    eventually(lambda: [program.moved for program in job.programs] == [True, True])
    impatient.cables[node].cut = False
    eventually(lambda: not is_running(program))
    job.go()
    job.finish()
    assert sorted(program.host for program in job.programs) == ["node1", "node2"]


def test_new_programs_avoid_a_node_whose_link_is_down(fragile):
    wait = "echo ready; until [ -e go ]; do sleep 0.01; done"
    job = Job(fragile, f"{wait}; ./heavy; ./heavy; ./heavy; echo done")
    job.shows("ready")
    fragile.kill("node1")
    job.go()
    job.shows("done")
    fragile.start_agent("node1")
    job.finish()
    assert [program.host for program in job.programs] == ["node2"] * 3


def test_ghost_killed_while_its_agent_is_away_takes_its_program_along(fragile):
    job = Job(fragile, REPORT_PIDS + "; sleep 1000")
    program, _ = program_and_keeper(job)
    fragile.kill("agent")
    os.kill(int((job.directory / "ghost").read_text()), signal.SIGKILL)
    fragile.up()
    assert eventually(lambda: not is_running(program))


def test_killed_keeper_fails_its_ghost_and_is_not_started_again(pair):
    job = Job(pair, REPORT_PIDS + "; echo status $?", nodes=("node2",))
    program, keeper = program_and_keeper(job)
    os.kill(keeper, signal.SIGKILL)
    _, line, _, status = job.finish().splitlines()
    assert line.startswith("bpspool: ./heavy: it was killed on node2, together with its keeper")
    assert status == "status 137"
    assert not is_running(program)


def test_keeper_with_no_agent_ends_its_program_before_the_ghost_gives_up(impatient):
    """The master has no lease that would end it."""
    script = REPORT_PIDS.replace("./heavy", "$ghost --on master -- ./heavy")
    job = Job(impatient, script + "; echo status $?; until [ -e go ]; do sleep 0.1; done")
    job.shows("started")
    program = int(job.output.split()[0])
    impatient.kill("agent")
    job.shows("status 137")
    assert not is_running(program)
    impatient.up()


def test_rerunnable_script_sees_no_failure_while_another_job_already_does(impatient):
    script = REPORT_PIDS + "; echo status $?"
    rerunnable = Job(impatient, script, ("node1",), rerunnable=True)
    plain = Job(impatient, script, ("node1",))
    for job in (rerunnable, plain):
        job.shows("started")
    impatient.cables["node1"].cut = True
    plain.shows("status 137")
    assert "status" not in rerunnable.output
    impatient.cables["node1"].cut = False


def test_link_does_not_show_what_it_carries(fragile):
    assert run(fragile, "./heavy say confidential", nodes=("node1",)).output == "confidential\n"
    assert b"confidential" not in fragile.cables["node1"].carried


@pytest.mark.skipif(os.getuid() != 0, reason="needs a second user")
def test_another_user_cannot_use_the_grant(pair):
    script = "cp $ghost .; setpriv --reuid 65534 ./ghost --on node1 -- echo ran; echo $?"
    line, status = run(pair, script, stays=("ghost", "setpriv")).output.splitlines()
    assert "is not yours" in line
    assert status == "255"
