"""Scripts that run ./heavy, as jobs with two slots on each of some nodes of a Cluster."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from nodeagent.protocol.trace import read_trace
from tests.cluster import eventually, outer_pid

NODES = ("node1", "node2")
IDIOMS = Path(__file__).with_name("idioms")


def prepare(cluster, script):
    """Gives a new directory with ./heavy and ./case.sh, and the script's variables."""
    directory = Path(tempfile.mkdtemp(prefix="job", dir=cluster.folder))
    shutil.copytree(cluster.folder / "programs", directory, dirs_exist_ok=True)
    directory.chmod(0o755)
    (directory / "case.sh").write_text(f"#!/bin/bash\n{script}\n")
    (directory / "case.sh").chmod(0o755)
    return directory, {
        "PATH": "/usr/bin:/bin",
        "CASES": str(IDIOMS),
        "HEAVY_LOG": f"{directory}.runs",
        "ghost": str(cluster.agent_directory() / "bin/ghost"),
        "private": str(cluster.folder / "private"),
    }


class Job:
    def __init__(self, cluster, script, nodes=NODES, rerunnable=False, stays=(), grant=None):
        """`grant` is a parallel environment and a number of slots, as qsub -pe takes them."""
        self._cluster = cluster
        self.directory, variables = prepare(cluster, script)
        self._output, rules = self.directory.with_suffix(".out"), self.directory / "rules"
        rules.write_text("".join(f"stay {pattern}\n" for pattern in ("gauge", *stays)))
        self._qsub = cluster.start(
            *("qsub", "-terse", "-sync", "y", "-cwd", "-j", "y", "-o", self._output),
            *("-pe", *(grant or ("pairs", 2 * len(nodes))), "-l", f"hostname={'|'.join(nodes)}"),
            *("-r", "y" if rerunnable else "n", "-v", ",".join(map("=".join, variables.items()))),
            *("-b", "y", "-shell", "n", "./case.sh"),
            cwd=self.directory,
            env={"BPSPOOL_RULES": str(rules)},
            stdout=subprocess.PIPE,
        )
        self.id = int(self._qsub.stdout.readline())

    @property
    def output(self):
        return self._output.read_text(errors="backslashreplace") if self._output.exists() else ""

    @property
    def programs(self):
        """The heavy ones in its trace."""
        path = self._cluster.agent_directory() / "traces" / str(self.id)
        programs = read_trace(path, self._cluster.master).programs
        return [program for program in programs if "heavy" in program.argv[0]]

    def pid_on_node(self, pid):
        return outer_pid(pid, self.directory)

    def shows(self, text):
        eventually(lambda: text in self.output)

    def go(self):
        (self.directory / "go").touch()

    def finish(self):
        self._qsub.communicate(timeout=60)
        self.status = self._qsub.returncode
        return self.output


def run(cluster, script, **options):
    job = Job(cluster, script, **options)
    job.finish()
    return job


def laptop_output(cluster, script):
    """What the script prints with no bpspool."""
    directory, variables = prepare(cluster, script)
    with directory.with_suffix(".out").open("a+", errors="backslashreplace") as output:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        subprocess.run("./case.sh", cwd=directory, env=variables, timeout=60, **streams)
        output.seek(0)
        return output.read()
