"""A real spooler and real agents on loopback: the one fixture of all end-to-end tests."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
import psutil

from nodeagent.protocol.invitation import Invitation
from spooler.connection import Connection
from spooler.home import CLIENT, Home
from spooler.model.refusal import Refusal
from spooler.model.requests import ClusterStatus, InviteNode, StatusQuery
from spooler.provision.agent_command import agent_command
from tests.cable import Cable

BPSPOOL = [sys.executable, "-P", "-m", "spooler.admin"]
# Root runs a command behind this to hide the cgroups. Other users' agents can seldom make any.
_HIDE_CGROUPS = ("unshare", "--mount", "sh", "-c", 'umount -l /sys/fs/cgroup; exec "$@"', "sh")


def eventually(condition, seconds=60):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return value


def outer_pid(pid, directory):
    """This host's number for a job's process that works in that directory, and wrote that pid."""
    for process in psutil.process_iter():
        with suppress(OSError, psutil.Error):
            status = Path(f"/proc/{process.pid}/status").read_text(errors="replace")
            _, *inner = status.partition("NSpid:")[2].partition("\n")[0].split()
            if inner == [str(int(pid))] and process.cwd() == str(directory):
                return process.pid
    return int(pid)  # It is in no pid namespace.


def is_running(pid):
    """A process looks dead once its first thread is, though the others still hold its sockets."""
    try:
        process = psutil.Process(int(pid))
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    except psutil.NoSuchProcess:
        return False


def can_mount():
    return subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode == 0


def without_cgroups():
    return _HIDE_CGROUPS if can_mount() else ()


@cache
def _links():
    """What `bpspool link` makes. A copy is much quicker than the command."""
    folder = tempfile.TemporaryDirectory(prefix="links-")
    os.chmod(folder.name, 0o755)
    subprocess.run([*BPSPOOL, "link", folder.name], check=True, capture_output=True)
    return folder


class Cluster:
    """Its nodes are node1, node2 and so on. `settings` is the text of bpspool.toml."""

    def __init__(
        self,
        folder,
        nodes=3,
        slots=4,
        settings="",
        master_slots=0,
        cables=False,
        private=None,
        wrapper=(),
    ):
        """`cables` gives each node a Cable, and `private` is a folder of which each has its own.

        `wrapper` is a command behind which all the daemons start.
        """
        self._wrapper = wrapper
        self.master = socket.gethostname().partition(".")[0]
        self.cables, self._wants_cables, self._private = {}, cables, private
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
            shutil.copytree(_links().name, self.folder / "bin", symlinks=True, dirs_exist_ok=True)
            for name in self.nodes:
                self._start_agent(name, (), by_verb=bool(self._wrapper))
            self.await_nodes()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.environment["BPSPOOL_TIMEOUT"] = "1"
        with suppress(Refusal, AssertionError):  # A node that the test has broken may never answer.
            if self._query(StatusQuery(), ClusterStatus).jobs:
                self.run("qdel", "-f", "-u", "*")
                eventually(lambda: not self._query(StatusQuery(), ClusterStatus).running, 10)
        self.bpspool("down")
        for agent in self.agents.values():
            agent.terminate()
            agent.wait()
        for cable in self.cables.values():
            cable.close()

    def configure(self, settings):
        scratch = "" if "scratch" in settings else f'scratch = "{self.folder}/scratch"\n'
        (self.folder / "scratch").mkdir(exist_ok=True)
        (self.folder / "scratch").chmod(0o1777)
        (self.home / "bpspool.toml").write_text(scratch + settings)

    def reconfigure(self, settings):
        self.configure(settings)
        self.bpspool("reload", check=True)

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

    def ask(self, *argv, check=True, **options):
        """What a verb prints with --json."""
        return json.loads(self.bpspool(*argv, "--json", check=check, **options).stdout)

    def status(self):
        return self.ask("status")

    def _query(self, request, reply):
        """For the fixture's own needs. A command would spend a fifth of a second on starting."""
        home = Home(self.home, self.home / "bpspool.toml")
        *_, last = Connection(home, patience=0).replies(request)
        return msgspec.msgpack.decode(last, type=reply)

    def invite(self, name):
        return msgspec.json.encode(self._query(InviteNode(name), Invitation)).decode()

    def up(self):
        self.run(*self._wrapper, *BPSPOOL, "up", "--slots", self.master_slots, check=True)

    def has_cgroups(self):
        return "bpspool" in self.bpspool("run", "cat", "/proc/self/cgroup", check=True).stdout

    def pid(self, daemon):
        return int((self.home / f"{daemon}.pid").read_text())

    def agent_directory(self, node=None):
        return self.home / "nodes" / node if node else self.home / "agent"

    def kill(self, daemon="spooler"):
        """The "spooler", the master's "agent", or a node's agent."""
        if daemon in self.agents:
            self.agents[daemon].kill()
            self.agents[daemon].wait()
            return
        pid = self.pid(daemon)
        os.kill(pid, signal.SIGKILL)
        eventually(lambda: not is_running(pid))

    def start_agent(self, name, wrapper=()):
        self._start_agent(name, wrapper, by_verb=True)

    def _start_agent(self, name, wrapper, by_verb):
        """`bpspool agent` takes nearly as long to start as the agent that it becomes."""
        join = self.folder / f"{name}.join"
        if not join.exists():
            join.write_text(self.invite(name))
            if self._wants_cables:
                address = f"127.0.0.{len(self.cables) + 2}"
                port = urlsplit(json.loads(join.read_text())["endpoint"]).port
                self.cables[name] = Cable(address, port)
                join.write_text(join.read_text().replace("127.0.0.1", address))
        if self._private:
            mount = 'mount -t tmpfs own "$0" && exec "$@"'
            wrapper = ("unshare", "--mount", "sh", "-c", mount, self._private, *wrapper)
        argv, passed = (*BPSPOOL, "agent", "--join", join, "--slots", self.slots), []
        if not by_verb:
            invitation = msgspec.json.decode(join.read_text(), type=Invitation)
            argv, *passed = agent_command(invitation, self.agent_directory(name), self.slots)
            argv[argv.index(str(CLIENT))] = Path(_links().name, "qsub").resolve()  # The install's.
        with (self.folder / f"{name}.log").open("a") as log:
            command = (*self._wrapper, *wrapper, *argv)
            self.agents[name] = self.start(*command, stdout=log, stderr=log, pass_fds=passed)
        for descriptor in passed:
            os.close(descriptor)

    def await_nodes(self, names=None, state="up"):
        def there():
            nodes = self._query(StatusQuery(), ClusterStatus).nodes
            found = {node.name for node in nodes if node.state == state}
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
