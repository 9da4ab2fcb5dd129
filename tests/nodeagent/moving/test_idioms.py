"""Each script in idioms/ prints with its heavy programs on nodes what it prints on a laptop."""

import shutil
import subprocess

import pytest

from nodeagent.protocol.trace import read_trace
from tests.nodeagent.moving.jobs import IDIOMS


def last_trace(cluster):
    path = max(cluster.home.glob("*/traces/[0-9]*"), key=lambda trace: int(trace.name))
    return read_trace(path, "master")


@pytest.mark.parametrize("case", sorted(IDIOMS.glob("*.sh")), ids=lambda case: case.stem)
def test_script_cannot_tell_that_its_programs_moved(cluster, heavy_programs, tmp_path, case):
    directory = shutil.copytree(heavy_programs, tmp_path / "case")
    shutil.copy(case, directory / "case.sh")
    variables = {"CASES": str(IDIOMS), "LC_ALL": "C", "PWD": str(directory), "HOME": str(tmp_path)}
    variables["HEAVY_LOG"] = str(tmp_path / "hosts")
    command = ("bpspool", "run", "--slots", 6, "--stay", "gauge", "./case.sh")
    with (tmp_path / "output").open("w+") as output:
        cluster.run(
            *command, cwd=directory, env=variables, stdout=output, stderr=subprocess.DEVNULL
        )
        output.seek(0)
        assert output.read() == case.with_suffix(".expected").read_text()
    if "# may-stay" not in case.read_text():
        heavy = [program for program in last_trace(cluster).programs if "heavy" in program.argv[0]]
        assert any(program.moved for program in heavy)
        assert [program.reason for program in heavy if not (program.moved or program.signal)] == []
