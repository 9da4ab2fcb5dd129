"""What the agent makes of nvidia-smi's list, and of the kernel's counts of kills for memory."""

import pytest

from nodeagent.process import cgroup_files
from nodeagent.process.cgroups import Cgroup
from nodeagent.process.gpus import find_gpus
from nodeagent.process.hardware import Limits

T4 = "GPU {0}: Tesla T4 (UUID: GPU-{0}{0})\n"
SPLIT = """GPU 1: NVIDIA A100 (UUID: GPU-11)
  MIG 3g.20gb     Device  0: (UUID: MIG-a)
  MIG 3g.20gb     Device  1: (UUID: MIG-b)
"""
MIXED = T4.format(0) + "GPU 1: NVIDIA A100 (UUID: GPU-11)\n"


@pytest.mark.parametrize(
    ("listing", "given", "names", "model"),
    [
        (T4.format(0) + T4.format(1), None, ["0", "1"], "Tesla T4"),
        (MIXED, None, ["GPU-00", "GPU-11"], "Tesla T4, NVIDIA A100"),
        (MIXED, "GPU-1", ["GPU-1"], "NVIDIA A100"),
        (SPLIT, None, ["MIG-a", "MIG-b"], "NVIDIA A100 MIG 3g.20gb"),
        ("No devices found.\n", None, [], ""),
    ],
)
def test_each_gpu_has_a_name_that_no_job_can_misread(
    tmp_path, monkeypatch, listing, given, names, model
):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\nprintf '{listing}'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if given:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", given)
    assert find_gpus() == (names, model)


@pytest.mark.parametrize(
    ("name", "own", "total", "met"),
    [("a", 0, 1, False), ("a", 1, 0, True), ("staying+a", 0, 1, True), ("staying+a", 0, 0, False)],
)
def test_a_kill_by_a_full_host_is_not_blamed_on_a_limit(tmp_path, name, own, total, met):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/memory.events").write_text(f"oom {own}\noom_kill 1\n")
    (tmp_path / "memory.events").write_text(f"oom {total}\noom_kill 1\n")
    assert Cgroup(name, cgroup_files.V2, {"memory": f"{tmp_path}/a"}, None).met_a_limit() == met


@pytest.mark.parametrize(("cached", "is_over"), [(0, True), (30, False)])
def test_v2_holds_a_job_back_at_its_limit_and_caches_do_not_count(tmp_path, cached, is_over):
    for name in ("high", "max"):
        (tmp_path / f"memory.{name}").touch()
    cgroup_files.impose(cgroup_files.V2, "memory", str(tmp_path), Limits(800))
    assert [(tmp_path / f"memory.{name}").read_text() for name in ("high", "max")] == ["800", "900"]
    (tmp_path / "memory.current").write_text("810")
    stat = f"active_file {cached}\ninactive_file 0\nslab_reclaimable 0\n"
    (tmp_path / "memory.stat").write_text(stat)
    cgroup = Cgroup("a", cgroup_files.V2, {"memory": str(tmp_path)}, None)
    assert cgroup.is_held_back_at(800) == is_over
