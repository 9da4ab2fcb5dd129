"""A warden that runs one short task after another. Each must find all as a new warden leaves it."""

import os
import signal
from pathlib import Path

import pytest
from msgspec.structs import replace

from nodeagent.protocol.attempt import Ending, Fault
from nodeagent.protocol.messages import Forget, Signal
from tests.cluster import eventually, is_running
from tests.nodeagent.stand_in import NOBODY

SCRIPT = {"script": b"the same\n"}


class Array:
    """Sends each task with the Forget of the one before, as the spooler does."""

    def __init__(self, node):
        self.node, self.last = node, None

    def begin(self, script, *arguments, files=SCRIPT, **launch):
        run = self.node.step(f"echo $PPID; {script}", *arguments, files=files, **launch)
        here = b"S=" + run.launch.scratch
        launch = replace(run.launch, environment=(*run.launch.environment, here))
        run = replace(run, launch=launch, more_follow=True)
        self.node.send(*([Forget(self.last.permit.id)] if self.last else []), run)
        self.last = run
        return run

    def finish(self, script, *arguments, **launch):
        """Gives the warden's pid, the rest of the output, and the report."""
        ended = self.node.end_of(self.begin(script, *arguments, **launch))
        warden, _, output = self.node.output(self.last).partition("\n")
        return int(warden), output, ended

    def spare(self):
        """A step that a busy machine has drawn out leaves none."""
        wardens = iter(lambda: self.finish("true")[0], None)
        return eventually(lambda: (first := next(wardens)) == next(wardens) and first)


def test_each_task_has_its_own_status_usage_and_descriptors(any_node):
    array = Array(any_node)
    array.spare()
    _, _, large = array.finish("head -c 30000000 /dev/zero | tail >/dev/null; exit 3")
    _, output, small = array.finish("ls /proc/$$/fd; tr -d '\\0' </proc/$PPID/cmdline")
    assert (large.ending, small.ending) == (Ending(status=3), Ending())
    assert 0 < small.usage.peak_memory < 20e6 < large.usage.peak_memory
    assert small.usage.system_seconds >= 0 and large.usage.peak_memory > 30e6
    assert output.split() == ["0", "1", "2", f"wardenrun{small.attempt}"]


def test_no_task_finds_what_another_did_to_its_scratch_directory(node):
    array = Array(node)
    array.spare()
    look = "cd $S; find . -printf '%p %m\\n' | sort; cat script"
    fresh = ". 700\n./script 700\n./tmp 700\nthe same\n"
    for act in (
        "true",
        "touch $S/tmp/left",
        "touch $S/left",
        "chmod 777 $S/tmp",
        "chmod 755 $S",
        "chmod 600 $S/script",
        "echo 'not same' >$S/script",
        "echo more >>$S/script",
        "rm $S/script; mkdir $S/script",
        "rmdir $S/tmp; ln -s / $S/tmp",
        "rm -r $S",
    ):
        array.finish(act)
        assert array.finish(look)[1] == fresh, act
    assert array.finish("ls $S", files={"other": b""})[1] == "other\ntmp\n"
    node.send(Forget(array.last.permit.id))
    eventually(lambda: not os.listdir(node.home / "scratch") and not node.records())


def test_a_spare_keeps_to_signals_timeouts_and_sweeps(node):
    array = Array(node)
    array.spare()
    run = array.begin("exec sleep 600")
    node.pids(run)
    node.send(Signal(run.permit.id, 0, signal.SIGTERM))
    assert node.end_of(run).ending == Ending(signal=signal.SIGTERM)
    array.spare()
    assert node.end_of(array.begin("sleep 600", timeout=0.05)).ending.fault is Fault.TIMEOUT
    array.spare()
    assert not is_running(int(array.finish("sleep 600 & echo $!")[1]))
    array.spare()
    assert node.end_of(array.begin("", directory=b"/no/such")).ending.fault is Fault.DIRECTORY
    assert array.finish("true")[2].ending == Ending()


def test_a_task_that_waits_for_its_input_can_be_killed(node):
    array = Array(node)
    array.spare()
    os.mkfifo(node.home / "fifo")
    run = array.begin("", stdin=b"fifo")
    eventually(Path(os.fsdecode(run.launch.stdout)).exists)
    node.send(Signal(run.permit.id, 0, signal.SIGKILL))
    assert node.end_of(run).ending == Ending(signal=signal.SIGKILL)


@pytest.mark.skipif(os.getuid() != 0, reason="needs root")
def test_a_spare_serves_no_other_user_and_no_other_limit(node):
    array = Array(node)
    spare = array.spare()
    (node.home / "scratch").chmod(0o1777)
    warden, uid, _ = array.finish("id -u", node.permit(NOBODY))
    assert (warden != spare, int(uid)) == (True, NOBODY.uid)
    spare = array.spare()
    assert array.finish("true", node.permit(memory_limit=1 << 30))[0] != spare
    eventually(lambda: not is_running(spare))


def test_the_next_agent_adopts_a_reused_warden_and_tidies_up_after_a_spare(node):
    running, idle = Array(node), Array(node)
    running.spare()
    wait, release = node.gate()
    run = running.begin(f"{wait}; exit 4")
    node.pids(run)
    spare = idle.spare()
    node.kill_agent()
    eventually(lambda: not is_running(spare))
    node.start()
    release()
    assert node.end_of(run).ending == Ending(status=4)
    node.send(Forget(idle.last.permit.id))
    eventually(lambda: not Path(os.fsdecode(idle.last.launch.scratch)).exists())


@pytest.mark.parametrize("placement", ["auto", "node"])
def test_each_task_of_a_long_array_runs_once_in_a_directory_of_its_own(
    cluster, tmp_path, placement
):
    script = "echo $SGE_TASK_ID $TMPDIR >>marks; [ -d $TMPDIR ] && exit 0"
    qsub = ("qsub", "-sync", "y", "-cwd", "-o", os.devnull, "-j", "y", "-t", "1-80")
    cluster.run(*qsub, input=script, cwd=tmp_path, env={"BPSPOOL_PLACEMENT": placement}, check=True)
    marks = dict(line.split() for line in (tmp_path / "marks").read_text().splitlines())
    assert len((tmp_path / "marks").read_text().splitlines()) == len(set(marks.values())) == 80
    eventually(lambda: not any(Path(path).parent.exists() for path in marks.values()))
