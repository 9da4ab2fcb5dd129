"""The children of a moved program, in a grant of two nodes with two slots each."""

import os
from collections import Counter

import pytest

from tests.cluster import eventually
from tests.nodeagent.moving.jobs import Job, run

CHILD = "./heavy say x await go"
PYTHON = """/usr/bin/python3 - <<'END'
import os, socket, subprocess
argv, options = "{child}".split(), {{}}
{setup}
for child in [subprocess.Popen(argv, **options) for _ in range(4)]:
    assert child.wait() == 0
END"""
DRIVERS = {
    "python3": PYTHON.format(child=CHILD, setup=""),
    "socket pair": PYTHON.format(child=CHILD, setup='options["stdin"], b = socket.socketpair()'),
    "perl": f"perl -e 'fork or exit system(q({CHILD};)) for 1..4; 1 while wait > 0'",
    "xargs": f"seq 4 | ./heavy run xargs -P4 -I@ {CHILD}",
}
DEPENDENCIES = {
    "listening socket": 's = socket.create_server(("127.0.0.1", 0))',
    "abstract socket": 's = socket.socket(socket.AF_UNIX); s.bind(""); s.listen()',
    "inherited socket": 'options["stdin"], b = socket.socketpair(type=socket.SOCK_DGRAM)',
    "inherited memory": 'options["pass_fds"] = [os.memfd_create("m")]',
    "named memory": "import tempfile; f = tempfile.NamedTemporaryFile(dir='/dev/shm')",
    "loopback address": 'os.environ["SERVER"] = "localhost:80"',
    "socket in a variable": 'socket.socket(socket.AF_UNIX).bind("s"); os.environ["S"] = "s"',
    "worker": 'argv += ["env", "--multiprocessing-fork"]',
    "rank": 'os.environ["PMI_RANK"] = "0"',
    "helper": 'os.mkdir("libexec"); os.link("heavy", "libexec/heavy"); argv[0] = "libexec/heavy"',
}


def nodes_of_four(pair, script, **options):
    """Where four children ran at once, by their own word."""
    job = Job(pair, script.replace("say x", "env BPSPOOL_AGENT"), **options)
    eventually(lambda: job.output.count("]\n") == 4)
    job.go()
    job.finish()
    assert job.status == 0, job.output
    return job, sorted(Counter(line for line in job.output.split() if "/" in line).values())


@pytest.mark.parametrize("driver", DRIVERS)
def test_driver_fills_the_grant(pair, driver):
    job, counts = nodes_of_four(pair, DRIVERS[driver])
    assert counts == [2, 2]
    children = [program for program in job.programs if program.parent_host != pair.master]
    assert Counter(child.host for child in children) == {"node1": 2, "node2": 2}
    assert [(child.moved, child.status) for child in children] == [(True, 0)] * 4


def test_driver_that_runs_in_place_fills_the_grant(pair):
    """The program before it takes the first turn, so the driver runs once on each host."""
    for before in ("", "./heavy; "):
        script = before + DRIVERS["python3"]
        assert nodes_of_four(pair, script, nodes=("node1", pair.master))[1] == [2, 2]


@pytest.mark.parametrize("dependency", DEPENDENCIES)
def test_children_that_need_their_parents_node_stay(pair, dependency):
    assert nodes_of_four(pair, PYTHON.format(child=CHILD, setup=DEPENDENCIES[dependency]))[1] == [4]


def test_children_under_a_named_node_stay(pair):
    assert nodes_of_four(pair, f"$ghost --on node1 -- {DRIVERS['python3']}")[1] == [4]


def test_children_in_turn_use_their_parents_slot(pair):
    job = run(pair, "./heavy run sh -c 'for i in 1 2 3; do ./heavy exit $i; done'")
    driver, *children = job.programs
    assert [(child.host, child.reason, child.status) for child in children] == [
        (driver.host, "it has its parent's slot", status) for status in (1, 2, 3)
    ]


def test_hook_is_hidden_from_a_moved_program_and_its_children(pair):
    show = "for h in heavy heavy-static; do ./$h environ; done"
    output = run(pair, f"{show}; ./heavy run sh -c '{show}'").output
    assert output.count("HEAVY_LOG") == 4
    assert not any(word in output for word in ("LD_PRELOAD", "BPSPOOL_HOOK", "ASAN", "GHOST"))


def test_killed_driver_takes_its_children_on_every_node(pair):
    script = "./heavy run sh -c 'for i in 1 2 3 4; do ./heavy run sh -c \"echo \\$\\$; exec ./heavy"
    job = Job(
        pair, f"{script} await never\" & done; wait' & ./heavy await go; kill -9 $!; sleep 60"
    )
    eventually(lambda: len(job.output.split()) == 4)
    pids = job.output.split()
    job.go()
    eventually(lambda: not any(os.path.exists(f"/proc/{pid}") for pid in pids))


def test_children_stay_while_the_hub_is_out_of_reach(fragile):
    children = "for i in 1 2 3 4; do ./heavy append ran x await go & done; wait"
    job = Job(fragile, f"./heavy say ready await cut run sh -c '{children}'")
    job.shows("ready")
    fragile.kill("agent")
    (job.directory / "cut").touch()
    ran = job.directory / "ran"
    eventually(lambda: ran.exists() and ran.read_text() == "x\n" * 4)
    fragile.up()
