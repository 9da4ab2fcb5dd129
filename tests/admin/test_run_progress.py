"""What a long `bpspool run` shows on a terminal, as an emulator of one draws it."""

import os
import select
import termios

import pyte
import pytest

from nodeagent.protocol.attempt import AttemptId
from nodeagent.protocol.messages import Process
from nodeagent.protocol.trace import Program, Trace, parse_trace
from spooler.admin import run_summary
from spooler.admin.run_summary import Pool, pools_among
from spooler.admin.trace_table import command
from spooler.model.summary import NodeInfo
from tests.cluster import BPSPOOL

ROWS = 8
SCRIPT = """await() { until [ -e $1 ]; do sleep 0.05; done; }
seq 20; printf 'half'; perl -e 'exit 1'; perl -e 1
for i in 1 2; do perl -e 'select undef, undef, undef, 0.05 until -e "more"' & done
wait; echo ' a line'; seq 21 40
await raw; stty -icanon; await end; stty icanon"""


class Screen:
    def __init__(self):
        self.master, self.slave = os.openpty()
        termios.tcsetwinsize(self.slave, (ROWS, 100))
        self._screen = pyte.HistoryScreen(100, ROWS)
        self._stream = pyte.ByteStream(self._screen)

    @property
    def foot(self):
        return self._screen.display[-1].rstrip()

    @property
    def lines(self):
        gone = ["".join(row[x].data for x in range(100)) for row in self._screen.history.top]
        return [line.rstrip() for line in (*gone, *self._screen.display) if line.strip()]

    def until(self, condition):
        while not condition():
            assert select.select([self.master], [], [], 60)[0], self.lines
            self._stream.feed(os.read(self.master, 4096))


@pytest.fixture
def screen():
    opened = Screen()
    yield opened
    os.close(opened.master)
    os.close(opened.slave)


def test_progress_comes_and_goes_and_leaves_the_output_whole(cluster, screen, tmp_path):
    (tmp_path / "job.sh").write_text(SCRIPT)
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), screen.slave)
    words = ("setsid", "-wc", *BPSPOOL, "run", "--max-slots", 1, "job.sh")
    with cluster.start(*words, cwd=tmp_path, env={"TERM": "xterm"}, **streams) as run:
        try:
            screen.until(lambda: screen.foot.endswith(": 1 done, 1 running, 1 waiting, 1 failed"))
            job = screen.foot.partition(":")[0]
            (tmp_path / "more").touch()
            screen.until(lambda: "40" in screen.lines and "3 done, 0 running" in screen.foot)
            (tmp_path / "raw").touch()
            screen.until(lambda: not screen.foot)
        finally:
            for name in ("more", "raw", "end"):
                (tmp_path / name).touch()
        screen.until(lambda: "bpspool trace" in screen.lines[-1])
    *output, closing = screen.lines
    assert output == [*map(str, range(1, 21)), "half a line", *map(str, range(21, 41))]
    assert closing.startswith(f"bpspool: {job} succeeded after ")
    assert "(4 heavy programs, 1 failed)" in closing
    assert run.returncode == 0


def nodes(*slots):
    return [NodeInfo(f"node{n}", n, "up", "", s, 0, 0, 0, 0, 0, 0) for n, s in enumerate(slots, 1)]


def program(*argv, started=0, seconds=1):
    return Program(list(argv), "node1", True, "", argv[0], "1.1.1", 2, 1, started, seconds=seconds)


def cures(programs, *facts, **limits):
    return run_summary.cures(Trace(programs, False, 0), *facts, **limits)


LOOP = [program("python3", "fit.py", str(n), started=n) for n in range(40)]


def test_loop_is_advised_no_more_than_the_cluster_has():
    (cure,) = cures(LOOP, 41, nodes(4, 8), {}, most_slots=2)
    assert cure.startswith("40 runs of fit.py took 40.000s, one at a time")
    assert cure.endswith("`xargs -P 12` or `&`, and give the job 12 slots")


def test_no_cure_is_offered_that_would_not_help():
    together = [program("./fit", started=n, seconds=2) for n in range(40)]
    stages = [program("python3", f"stage{n}.py", started=n) for n in range(40)]
    assert not [*cures(together, 41, nodes(8), {}), *cures(stages, 41, nodes(8), {})]
    assert not [*cures(LOOP, 41, nodes(1), {}), *cures(LOOP, 4000, nodes(8), {})]
    assert not list(cures([], 41, nodes(8), {Pool("node1", "a.py"): 8}))


def test_forked_pool_is_pointed_to_the_executor():
    def process(pid, parent, *argv):
        return Process(AttemptId(7, 1, 1), pid, parent, argv, "running", 1, 1, 1)

    listed = [process(pid, 1 if pid == 2 else 2, "python3", "sweep.py") for pid in range(2, 7)]
    pools = pools_among({"node1": [*listed, process(9, 2, "./other")]}, 7)
    (cure,) = cures([], 9, nodes(4, 4), pools)
    assert cure.startswith("the 4 workers of sweep.py's process pool were confined to node1; ")
    assert "the cluster's 8 slots" in cure


def test_time_lost_in_the_view_is_named():
    trace = parse_trace(b"@\tnode2\tV\t1\t0\t2000000\n@\tnode2\tV\t2\t0\t7000000\n", "master")
    (cure,) = run_summary.cures(trace, 10, nodes(4, 4), {})
    assert cure.startswith("programs on node2 waited 7.000s for the master's files")
    assert not list(run_summary.cures(trace, 100, nodes(4, 4), {}))


def test_trace_shortens_paths_before_arguments():
    tool = program("/opt/some/deep/conda/envs/analysis/bin/fit", "--seed", "7", "a.csv")
    script = program("/usr/bin/python3", "/home/ann/projects/long/name/fit.py", "--seed", "7")
    assert command(tool, 44) == ".../fit --seed 7 a.csv"
    assert command(script, 44) == ".../python3 .../fit.py --seed 7"
    assert command(tool, 99).startswith("/opt/some")
