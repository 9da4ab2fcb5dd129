"""One tree of a user's processes, whatever hosts they run on."""

import shutil
import signal
import subprocess

import pytest

from tests.cluster import Cluster, eventually

DRIVER = """
import subprocess
for child in [subprocess.Popen(["./dozer", str(600 + n)]) for n in range(3)]:
    child.wait()
"""


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    """A script, its moved driver, and three children, of which one has moved on."""
    with Cluster(tmp_path_factory.mktemp("ps"), nodes=2, slots=2) as cluster:
        shutil.copy("/bin/sleep", cluster.folder / "dozer")
        (cluster.folder / "driver.py").write_text(DRIVER)
        (cluster.folder / "job.sh").write_text(
            "#!/bin/sh\n/usr/bin/python3 driver.py 'a\033b'\n:\n"
        )

        def settled():
            lines = cluster.ask("ps")["processes"]
            nodes = [line["node"] for line in lines if line["argv"][0] == "./dozer"]
            return (len(lines), len(nodes), len(set(nodes))) == (5, 3, 2)

        with cluster.start("bpspool", "run", "--slots", 4, "job.sh") as job:
            try:
                eventually(settled)
                yield cluster
            finally:
                job.kill()


def test_ghosts_are_joined_to_their_programs(busy):
    script, driver, *children = busy.ask("ps")["processes"]
    assert [line["depth"] for line in (script, driver, *children)] == [0, 1, 2, 2, 2]
    assert (script["ghost"], script["parent"]) == (None, None)
    assert driver["ghost"]["node"] == script["node"] != driver["node"]
    assert driver["parent"] == {"node": script["node"], "pid": script["pid"]}
    assert driver["memory"] > 1 << 20
    (away,) = (child for child in children if child["node"] != driver["node"])
    assert away["ghost"]["node"] == driver["node"]
    assert [child for child in children if child["ghost"]] == [away]


def test_table_indents_children_and_keeps_escapes_from_the_terminal(busy):
    heading, _, driver, child, *_ = busy.bpspool("ps", check=True).stdout.splitlines()
    column = heading.index("COMMAND")
    assert driver[column:] == r"  /usr/bin/python3 driver.py 'a\x1bb'"
    assert child[column:].startswith("    ./dozer 60")


def test_plain_ps_and_pgrep_show_a_ghost_as_its_program(busy):
    ghost = str(busy.ask("ps")["processes"][1]["ghost"]["pid"])
    shown = subprocess.check_output(["ps", "-ww", "-o", "comm=,args=", ghost], text=True)
    assert shown.split()[:3] == ["python3", "/usr/bin/python3", "driver.py"]
    for question in (["-x", "python3"], ["-f", "python3 driver.py"]):
        assert ghost in subprocess.check_output(["pgrep", *question], text=True).split()


def test_manager_sees_whose_processes_are_asked_for(busy):
    assert busy.ask("ps", "--user", "nobody")["processes"] == []
    assert len(busy.ask("ps", "--user", "*")["processes"]) == 5


def test_node_that_does_not_answer_is_named(busy):
    _, driver, *_ = busy.ask("ps")["processes"]
    agent = busy.agents[driver["node"]]
    agent.send_signal(signal.SIGSTOP)
    try:
        found = busy.ask("ps")
    finally:
        agent.send_signal(signal.SIGCONT)
    assert found["silent"] == [driver["node"]]
    assert driver["ghost"]["pid"] in [line["pid"] for line in found["processes"]]
