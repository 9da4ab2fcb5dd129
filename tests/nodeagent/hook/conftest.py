"""Runs scripts under the real hook, with a stand-in for the warden and the ghost."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from nodeagent.process.rule_table import INSTALLED_HOOK, hook_variable
from nodeagent.protocol.attempt import AttemptId, Hooking, Launch
from nodeagent.protocol.rule_file import parse_rules
from nodeagent.protocol.trace import Program, read_trace

HERE = Path(__file__).parent
ROOT = HERE.parents[2]
LIBRARY = ROOT / "nodeagent/native/lib/exec"
SHIPPED = parse_rules((ROOT / "conf/default.rules").read_bytes(), "default.rules")


@dataclass
class Job:
    """In its directory, ./probe and ./probe-static print "moved" or "stayed"."""

    agent: Path
    directory: Path

    @property
    def trace(self) -> Path:
        return self.agent / "traces/7"

    def run(self, script, rules="", hooking=Hooking.MOVE, shell="bash", **variables) -> str:
        launch = Launch(
            program=b"",
            argv=(),
            environment=(b"HOME=" + bytes(self.directory),),
            directory=b"",
            scratch=b"",
            hooking=hooking,
            rules=parse_rules(rules.encode(), "mine"),
        )
        entries = hook_variable(self.agent, AttemptId(7, 0, 1), launch, SHIPPED, slots=13)
        environment = {"PATH": "/usr/bin:/bin", "HOME": str(self.directory), **variables}
        return subprocess.run(
            [self.agent / "bin/warden", shell, "-c", script],
            env=environment | dict(os.fsdecode(entry).split("=", 1) for entry in entries),
            cwd=self.directory,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=60,
        ).stdout

    def run_bare(self, script, **variables) -> str:
        return self.run(script, hooking=Hooking.NONE, **variables)

    def write(self, name: str, content: str | bytes) -> None:
        path = self.directory / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        path.chmod(0o755)

    def programs(self, name: str | None = None) -> list[Program]:
        trace = read_trace(self.trace, "master")
        assert not trace.damaged_lines
        return [each for each in trace.programs if name in (None, *each.argv[:1])]


@pytest.fixture(scope="session")
def compiled(tmp_path_factory) -> Path:
    folder = tmp_path_factory.mktemp("compiled")
    cc = ["cc", "-D_GNU_SOURCE", "-pthread", f"-I{LIBRARY}", "-o"]
    parts = LIBRARY.glob("*.c")
    subprocess.run([*cc, folder / "stand-in", "-static", HERE / "stand_in.c", *parts], check=True)
    subprocess.run([*cc, folder / "probe", HERE / "probe.c"], check=True)
    subprocess.run([*cc, folder / "probe-static", "-static", HERE / "probe.c"], check=True)
    return folder


@pytest.fixture
def job(compiled, tmp_path) -> Job:
    job = Job(tmp_path / "agent", tmp_path / "work")
    for folder in (job.agent / "bin", job.trace.parent, job.directory):
        folder.mkdir(parents=True)
    job.trace.touch()
    (job.agent / "bin/hook.so").symlink_to(INSTALLED_HOOK)
    for name in ("ghost", "warden"):
        (job.agent / "bin" / name).symlink_to(compiled / "stand-in")
    for name in ("probe", "probe-static"):
        shutil.copy(compiled / name, job.directory)
    return job
