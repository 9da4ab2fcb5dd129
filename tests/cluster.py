"""A real spooler and real agents on loopback: the one fixture of all end-to-end tests."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

BPSPOOL = [sys.executable, "-P", "-m", "spooler.admin"]


def eventually(condition, seconds=60):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return value


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


class Cluster:
    """Its nodes are node1, node2 and so on. `settings` is the text of bpspool.toml."""

    def __init__(self, folder, nodes=3, slots=4, settings="", master_slots=0):
        self.folder = Path(folder)
        self.home = self.folder / "spool"
        self.slots, self.master_slots = slots, master_slots
        self.nodes = [f"node{number}" for number in range(1, nodes + 1)]
        self.agents = {}
        self.home.mkdir(parents=True)
        self.configure(settings)
        outside = {k: v for k, v in os.environ.items() if not k.startswith(("BPSPOOL_", "SGE_"))}
        self.environment = {
            **outside,
            "BPSPOOL_HOME": str(self.home),
            "XDG_CONFIG_HOME": str(self.folder / "config"),
            "XDG_CACHE_HOME": str(self.folder / "cache"),
            "PATH": f"{self.folder}/bin:{Path(sys.executable).parent}:{os.environ['PATH']}",
        }

    def __enter__(self):
        try:
            self.up()
            self.bpspool("link", self.folder / "bin", check=True)
            for name in self.nodes:
                self.start_agent(name)
            self.await_nodes()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        if self.bpspool("status").returncode == 0:
            self.environment["BPSPOOL_TIMEOUT"] = "1"
            self.run("qdel", "-f", "-u", "*")
            deadline = time.monotonic() + 10
            while self.status()["spooler"]["running"] and time.monotonic() < deadline:
                pass
        self.bpspool("down")
        for agent in self.agents.values():
            agent.terminate()
            agent.wait()

    def configure(self, settings):
        scratch = "" if "scratch" in settings else f'scratch = "{self.folder}/scratch"\n'
        (self.folder / "scratch").mkdir(exist_ok=True)
        (self.home / "bpspool.toml").write_text(scratch + settings)

    def start(self, *argv, env=None, **options):
        """Starts a command with the cluster's environment, plus `env`."""
        words = [*BPSPOOL, *argv[1:]] if argv[0] == "bpspool" else argv
        options = {"cwd": self.folder, "stdin": subprocess.DEVNULL, "text": True, **options}
        return subprocess.Popen(
            [word if isinstance(word, bytes) else str(word) for word in words],
            env=self.environment | (env or {}),
            **options,
        )

    def run(self, *argv, input=None, check=False, timeout=120, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        pipes |= {} if input is None else {"stdin": subprocess.PIPE}
        with self.start(*argv, **pipes | options) as process:
            try:
                out, err = process.communicate(input, timeout)
            finally:
                process.kill()
        assert not (check and process.returncode), f"{argv} gave {process.returncode}: {err}"
        return subprocess.CompletedProcess(argv, process.returncode, out, err)

    def bpspool(self, *argv, **options):
        return self.run("bpspool", *argv, **options)

    def ask(self, *argv):
        """What a verb prints with --json."""
        return json.loads(self.bpspool(*argv, "--json", check=True).stdout)

    def status(self):
        return self.ask("status")

    def up(self):
        self.bpspool("up", "--slots", self.master_slots, check=True)

    def pid(self, daemon):
        return int((self.home / f"{daemon}.pid").read_text())

    def kill(self, daemon="spooler"):
        pid = self.pid(daemon)
        os.kill(pid, signal.SIGKILL)
        eventually(lambda: not is_running(pid))

    def start_agent(self, name):
        join = self.folder / f"{name}.join"
        if not join.exists():
            join.write_text(self.bpspool("node", "invite", name, check=True).stdout)
        with (self.folder / f"{name}.log").open("a") as log:
            argv = ("bpspool", "agent", "--join", join, "--slots", self.slots)
            self.agents[name] = self.start(*argv, stdout=log, stderr=log)

    def await_nodes(self, names=None, state="up"):
        def there():
            found = {node["name"] for node in self.status()["nodes"] if node["state"] == state}
            return found.issuperset(self.nodes if names is None else names)

        eventually(there)

    def story(self):
        """For a failed test: the ends of the logs, and why the last job is as it is."""
        logs = [*self.home.glob("*.log"), *self.home.glob("*.err"), *self.folder.glob("*.log")]
        parts = [f"{log.name}:\n{log.read_text(errors='replace')[-1500:]}" for log in logs]
        listing = self.bpspool("jobs", "--all", "--json", env={"BPSPOOL_TIMEOUT": "0"})
        for job in json.loads(listing.stdout or "[]")[-1:]:
            parts.append(self.bpspool("why", job["id"]).stdout)
        return "\n".join(parts)
