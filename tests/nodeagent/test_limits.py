import json
import os

import pytest
from msgspec.structs import replace

from nodeagent.protocol.attempt import Ending, Fault
from nodeagent.protocol.messages import Caps, OutOfMemory

MB = 1 << 20


def hog(megabytes, seconds=99):
    return f"perl -e 'vec($x, {megabytes * MB}, 8) = 1; $| = 1; print qq(1\\n); sleep {seconds}'"


def test_memory_limit_counts_all_processes_and_reports_the_peak(any_node):
    permit = any_node.permit(memory_limit=60 * MB)
    ending, _ = any_node.finish(f"{hog(40)} & {hog(40)} & wait", permit)
    assert ending.fault is Fault.MEMORY
    assert 59 * MB < any_node.expect(OutOfMemory).peak < 100 * MB
    assert any_node.finish(hog(40, 0), any_node.permit(memory_limit=60 * MB))[0] == Ending()


def test_brief_excess_is_reported_even_if_the_script_carries_on(any_node):
    ending, _ = any_node.finish(f"{hog(80, 0)}; true", any_node.permit(memory_limit=30 * MB))
    assert ending.fault is Fault.MEMORY


def test_what_stays_runs_at_low_priority_under_both_caps(any_node):
    node = any_node
    node.send(replace(node.welcome, caps=Caps(job_memory=90 * MB, total_memory=100 * MB)))
    assert int(node.finish("nice", node.permit(node="other"))[1]) >= 10
    assert node.finish(hog(95), node.permit(node="other"))[0].fault is Fault.MEMORY
    large = node.begin(hog(70), node.permit(node="other"))
    node.pids(large)
    node.begin(hog(45), node.permit(node="other"))
    assert node.end_of(large).ending.fault is Fault.MEMORY


def test_step_sees_only_its_share_of_the_cpus(any_node):
    script = "echo $OMP_NUM_THREADS; env -u OMP_NUM_THREADS nproc"
    assert any_node.finish(script)[1].split() == ["1", "1"]
    own = (b"PATH=/usr/bin:/bin", b"OMP_NUM_THREADS=7")
    _, text = any_node.finish(script, any_node.permit(slots=(0, 1)), environment=own)
    assert text.split() == ["7", str(min(2, len(os.sched_getaffinity(0))))]


def test_gpus_are_counted_and_handed_out(stand_in):
    fake = stand_in.home / "nvidia-smi"
    fake.write_text("#!/bin/sh\necho 'Tesla T4'; echo 'Tesla T4'; echo 'Tesla T4'\n")
    fake.chmod(0o755)
    stand_in.environment["PATH"] = f"{stand_in.home}:{os.defpath}"
    machine = stand_in.start().machine
    assert (machine.gpus, machine.gpu_model) == (3, "Tesla T4")
    greedy = (b"PATH=/usr/bin:/bin", b"CUDA_VISIBLE_DEVICES=0,1,2")
    for gpus, shown in {(0, 2): "0,2\n", (): "\n"}.items():
        permit = stand_in.permit(gpus=gpus)
        assert (
            stand_in.finish("printenv CUDA_VISIBLE_DEVICES", permit, environment=greedy)[1] == shown
        )


def test_cgroups_are_reused_and_removed_at_exit(node):
    if not node.hello.enforcement.startswith("cgroup"):
        pytest.skip(node.hello.enforcement)
    assert len({node.finish("cat /proc/self/cgroup")[1] for _ in range(3)}) == 1
    roots = json.loads((node.directory / "cgroups").read_text()).values()
    assert all(map(os.path.isdir, roots))
    node.agent.terminate()
    node.agent.wait()
    assert not any(map(os.path.isdir, roots))
