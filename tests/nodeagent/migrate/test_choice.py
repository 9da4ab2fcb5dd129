"""Which node a program goes to, and what it is told there."""

from collections import Counter

from nodeagent.migrate.spread import Spread
from nodeagent.protocol.attempt import AttemptId, Permit, Share
from tests.nodeagent.stand_in import ME


def test_programs_fill_nodes_in_proportion_to_their_slots():
    shares = (Share("big", (0, 1, 2, 3)), Share("small", (7,)), Share("down", (0,)))
    spread = Spread(Permit(AttemptId(1, 1, 1), ME, shares))
    places = []
    for ghost in "abcde":
        node = spread.choose({"big", "small"})
        places.append((node, spread.enter(ghost, node)))
    assert sorted(places) == [("big", 0), ("big", 1), ("big", 2), ("big", 3), ("small", 7)]
    spread.leave("abcde"[places.index(("small", 7))])
    assert spread.choose({"big", "small"}) == "small"


def test_programs_in_turn_rotate_and_count_as_one(hosts):
    job = hosts.run("for i in 1 2 3 4 5 6; do ./heavy; done")
    assert Counter(program.host for program in job.programs) == {"node1": 3, "node2": 3}
    assert job.ended.peak_programs == 1


def test_programs_at_once_each_get_a_slot(hosts):
    job = hosts.begin("for i in 1 2 3 4; do ./heavy say x await go & done; wait")
    job.shows("x\n" * 4)
    job.go()
    job.finish()
    assert len({(program.host, program.slot) for program in job.programs}) == 4
    assert job.ended.peak_programs == 4


def test_program_with_a_slot_on_its_own_host_runs_in_place(hosts):
    script = "./heavy env OMP_NUM_THREADS env LD_PRELOAD run sh -c 'echo $$' & wait; echo $!"
    job = hosts.run(script, nodes=("master",))
    threads, preload, own_pid, shells_pid = job.output.split()
    assert (threads, preload, own_pid) == ("[2]", "unset", shells_pid)
    assert [(program.moved, program.reason) for program in job.programs] == [
        (False, "its slot is on this host, master")
    ]
    assert job.ended.peak_programs == 1


def test_moved_program_finds_its_nodes_agent_and_share(hosts):
    script = "A=x:$BPSPOOL_AGENT/bin B=${BPSPOOL_AGENT}2 ./heavy env A env B env OMP_NUM_THREADS"
    here, there = hosts.master.directory, hosts.hosts["node2"].directory
    assert hosts.run(script, nodes=("node2",)).output == f"[x:{there}/bin]\n[{here}2]\n[2]\n"


def test_trace_has_the_usage_of_a_moved_program(hosts):
    (program,) = hosts.run("./heavy bytes 50000000 exit 3 >/dev/null").programs
    assert program.status == 3
    assert program.cpu_seconds > 0
    assert program.peak_memory > 100_000


def test_named_node_is_reached_from_the_master_and_from_a_node(hosts):
    where = "printenv BPSPOOL_AGENT"
    onward = "sh -c '$BPSPOOL_AGENT/bin/ghost --on $0 -- " + where + "'"
    job = hosts.run(f"for n in node1 node2 master; do $ghost --on node1 -- {onward} $n; done")
    assert job.output.split() == [
        str(hosts.hosts[n].directory) for n in ("node1", "node2", "master")
    ]


def test_named_node_must_be_granted(hosts):
    job = hosts.run("$ghost --on node2 -- echo ran; echo $?", nodes=("node1",))
    line, status = job.output.splitlines()
    assert "node2 is not in the grant" in line
    assert status == "255"


def test_named_program_never_falls_back(hosts):
    job = hosts.run("$ghost --on node1 -- nonesuch; echo $?; $ghost --on node1 -- /etc; echo $?")
    assert job.output.splitlines() == [
        "bpspool: nonesuch: node1 cannot run it: No such file or directory",
        "127",
        "bpspool: /etc: node1 cannot run it: Permission denied",
        "126",
    ]


def test_death_by_signal_can_be_asked_for_as_a_status(hosts):
    job = hosts.run("$ghost --on node1 --signal-255 -- ./heavy raise TERM; echo $?")
    assert job.output == "255\n"
