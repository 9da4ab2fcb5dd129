"""Which node a program goes to, and what it is told there."""

from collections import Counter

from tests.cluster import Cluster, eventually
from tests.nodeagent.moving.jobs import Job, prepare, run


def said_on_one_slot(pair, script):
    """What `bpspool run` says, which includes how many programs ran at once if over one did."""
    directory, _ = prepare(pair, script)
    return pair.bpspool("run", "--slots", 1, "./case.sh", cwd=directory, check=True).stderr


def test_programs_fill_nodes_in_proportion_to_their_slots(pair):
    script = """
        for i in 0 1 2 3 4; do ./heavy say x await end$i & eventually test -e turn$i; done
        wait -n; ./heavy say x; touch end{0..4}; wait"""
    job = Job(pair, ". $CASES/waits" + script, grant=("mpi", 5))
    for count in range(1, 6):
        job.shows("x\n" * count)
        (job.directory / f"turn{count - 1}").touch()
    eventually(lambda: [program.moved for program in job.programs] == [True] * 5)
    places = [(program.host, program.slot) for program in job.programs]
    (_, most), (small, least) = Counter(host for host, _ in places).most_common()
    assert (most, least, len(set(places))) == (4, 1, 5)
    (job.directory / f"end{[host for host, _ in places].index(small)}").touch()
    job.finish()
    assert job.programs[5].host == small


def test_programs_in_turn_rotate_and_count_as_one(pair):
    job = run(pair, "for i in 1 2 3 4 5 6; do ./heavy; done")
    assert Counter(program.host for program in job.programs) == {"node1": 3, "node2": 3}
    assert "at once" not in said_on_one_slot(pair, "for i in 1 2 3 4 5 6; do ./heavy; done")


def test_programs_at_once_each_get_a_slot(pair):
    job = Job(pair, "for i in 1 2 3 4; do ./heavy say x await go & done; wait")
    job.shows("x\n" * 4)
    job.go()
    job.finish()
    assert len({(program.host, program.slot) for program in job.programs}) == 4
    together = "for i in 1 2 3 4; do ./heavy append $i x await 1 await 2 await 3 await 4 & done"
    assert "ran 4 programs at once" in said_on_one_slot(pair, f"{together}; wait")


def test_program_with_a_slot_on_its_own_host_runs_in_place(pair):
    script = "./heavy env OMP_NUM_THREADS env LD_PRELOAD run sh -c 'echo $$' & wait; echo $!"
    job = run(pair, script, nodes=(pair.master,))
    threads, preload, own_pid, shells_pid = job.output.split()
    assert (threads, preload, own_pid) == ("unset", "unset", shells_pid)
    assert [(program.moved, program.reason) for program in job.programs] == [
        (False, f"its slot is on this host, {pair.master}")
    ]


def test_programs_that_run_in_place_are_counted(tmp_path):
    script = "mkfifo a; perl -e 'open F, \">a\"' & perl -e 'open F, \"<a\"'; wait"
    with Cluster(tmp_path, nodes=0, master_slots=2) as alone:
        assert (
            "ran 2 programs at once"
            in alone.bpspool("run", "--slots", 1, "sh", "-c", script).stderr
        )


def test_moved_program_finds_its_nodes_agent_and_share(pair):
    script = "A=x:$BPSPOOL_AGENT/bin B=${BPSPOOL_AGENT}2 ./heavy env A env B env OMP_NUM_THREADS"
    here, there = pair.agent_directory(), pair.agent_directory("node2")
    assert run(pair, script, nodes=("node2",)).output == f"[x:{there}/bin]\n[{here}2]\nunset\n"


def test_trace_has_the_usage_of_a_moved_program(pair):
    (program,) = run(pair, "./heavy bytes 50000000 exit 3 >/dev/null").programs
    assert program.status == 3
    assert program.cpu_seconds > 0
    assert program.peak_memory > 100_000


def test_named_node_is_reached_from_the_master_and_from_a_node(pair):
    where = "printenv BPSPOOL_AGENT"
    onward = "sh -c '$BPSPOOL_AGENT/bin/ghost --on $0 -- " + where + "'"
    job = run(pair, f"for n in node1 node2 master; do $ghost --on node1 -- {onward} $n; done")
    assert job.output.split() == [
        str(pair.agent_directory(node)) for node in ("node1", "node2", None)
    ]


def test_named_node_must_be_granted(pair):
    job = run(pair, "$ghost --on node2 -- echo ran; echo $?", nodes=("node1",))
    line, status = job.output.splitlines()
    assert "node2 is not in the grant" in line
    assert status == "255"


def test_named_program_never_falls_back(pair):
    job = run(pair, "$ghost --on node1 -- nonesuch; echo $?; $ghost --on node1 -- /etc; echo $?")
    assert job.output.splitlines() == [
        "bpspool: nonesuch: node1 cannot run it: No such file or directory",
        "127",
        "bpspool: /etc: node1 cannot run it: Permission denied",
        "126",
    ]


def test_death_by_signal_can_be_asked_for_as_a_status(pair):
    job = run(pair, "$ghost --on node1 --signal-255 -- ./heavy raise TERM; echo $?")
    assert job.output == "255\n"
