"""A Cluster on scripts/testbed: hosts with cables and power switches, driven from outside."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from spooler.api import Client
from tests.cluster import BPSPOOL, Cluster, eventually

SCRIPT = Path(__file__).parents[1] / "scripts" / "testbed"
USERS = ("alice", "bob", "carol")
STATE = "/var/lib/cluster"
SPOOL = f"{STATE}/bpspool"
HIDDEN = ("/tmp/", "/home/", "/root/")


def obstacle():
    """Why no testbed can be made here, if so."""
    if os.geteuid() or subprocess.run(["unshare", "--net", "--pid", "--fork", "true"]).returncode:
        return "the testbed needs root, and namespaces"
    if sys.executable.startswith(HIDDEN):
        return "the testbed's users cannot see this Python; use scripts/test"
    return ""


class Testbed(Cluster):
    """Commands run on the master. `folder` is its /home, which nodes share by default."""

    __test__ = False
    master = "master"

    def __init__(self, nodes=2, slots=4, settings="", bare=False, private_home=False):
        """A bare one has its hosts and the classic commands, and no bpspool running."""
        self.bare, self.private_home = bare, private_home
        self.nodes = [f"node{number}" for number in range(1, nodes + 1)]
        self.slots, self.settings, self.agents = slots, settings, {}
        programs = Path(sys.executable).parent
        self.environment = {
            "BPSPOOL_HOME": SPOOL,
            "HOME": "/home",
            "PATH": f"/run/commands:{programs}:/run/testbed:/usr/sbin:/usr/bin:/sbin:/bin",
        }

    def __enter__(self):
        argv = [sys.executable, SCRIPT, "--bare", "--root", f"--nodes={len(self.nodes)}"]
        argv += ["--private-home", "--"] if self.private_home else ["--"]
        self._holder = subprocess.Popen(
            [*argv, "sh", "-c", "echo; read end"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        try:
            assert self._holder.stdout.readline(), "the testbed did not start"
            (self._init,) = psutil.Process(self._holder.pid).children()[0].children()
            root = Path(f"/proc/{self._init.pid}/root")
            self.folder, self.home = root / "home", root / SPOOL[1:]
            self.home.mkdir(0o755)
            self.configure(self.settings)
            self.client = Client(self.home)
            self.bpspool("link", "/run/commands", check=True)
            if self.bare:
                return self
            self.up()
            for name in self.nodes:
                self.start_agent(name)
            self.await_nodes()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        with suppress(AttributeError, psutil.Error):  # An agent that is asked removes its cgroups.
            daemons = filter(None, map(self.daemon, ["agent", *self.nodes]))
            psutil.wait_procs([each for each in daemons if not each.terminate()], timeout=5)
        self._holder.communicate()
        for agent in self.agents.values():
            agent.wait()

    def configure(self, settings):
        (self.home / "bpspool.toml").write_text(settings)

    def start(self, *argv, user=None, node=None, env=None, **options):
        words = [*BPSPOOL, *argv[1:]] if argv[0] == "bpspool" else argv
        prefix = ["nsenter", "-t", self._init.pid, "--net", "--uts", "--mount", "--pid"]
        prefix += ["on", node] if node else []
        prefix += ["as-user", user, "env", "-C", f"/home/{user}"] if user else []
        return subprocess.Popen(
            [str(word) for word in (*prefix, *words)],
            env=self.environment | (env or {}),
            **{"stdin": subprocess.DEVNULL, "text": True, **options},
        )

    def start_shell(self, user, script, node=None, **options):
        """Types the script in the user's home. It stops at the first command that fails."""
        argv = ("sh", "-ec", f"cd ~ 2>/dev/null || cd /\n{script}")
        who = None if user == "root" else user
        return self.start(*argv, user=who, node=node, errors="replace", **options)

    def attempt(self, user, script, node=None):
        """Gives the script's exit status, and both of its outputs as one."""
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with self.start_shell(user, script, node, **streams) as process:
            try:
                said, _ = process.communicate(timeout=90)
            finally:
                process.kill()
        return process.returncode, said.strip()

    def shell(self, user, script, node=None):
        """Gives the outputs of a script that must succeed."""
        status, said = self.attempt(user, script, node)
        assert status == 0, f"{script}: {said}"
        return said

    def up(self):
        self.bpspool("up", "--slots", 0, "--listen", "10.77.0.1:6444", check=True)

    def start_agent(self, name, wrapper=()):
        join = self.folder / f"{name}.join"
        if not join.exists():
            join.write_text(self.invite(name))
        if self.private_home:
            self.run("tee", f"/home/{join.name}", node=name, input=join.read_text(), check=True)
        with (self.folder / f"{name}.log").open("a") as log:
            argv = ("bpspool", "agent", "--join", f"/home/{join.name}", "--slots", self.slots)
            self.agents[name] = self.start(*wrapper, *argv, node=name, stdout=log, stderr=log)

    def daemon(self, name):
        """The process of the "spooler", the master's "agent", or a node's agent."""
        module = "spooler.daemon" if name == "spooler" else "nodeagent"
        if name in self.agents:
            candidates = psutil.Process(self.agents[name].pid).children(recursive=True)
        else:
            candidates = self._init.children()
        for process in candidates:
            with suppress(psutil.Error):
                if module in process.cmdline()[:5]:
                    return process
        return None

    def kill(self, daemon="spooler"):
        process = eventually(lambda: self.daemon(daemon))
        process.kill()
        process.wait()
        if daemon in self.agents:
            self.agents[daemon].wait()

    def switch(self, act, node):
        """unplug, plug, power-off or power-on."""
        self.run(act, node, check=True)
        if act == "power-off":
            self.agents[node].wait()
        if act == "power-on":
            self.start_agent(node)

    def reboot_master(self):
        """Ends all of bpspool's processes and its users' there, and changes the boot id."""
        self.kill("spooler")
        self.kill("agent")
        master = os.readlink(f"/proc/{self._init.pid}/ns/pid")
        victims = [each for each in self.job_processes() if _namespace(each) == master]
        for act in (psutil.Process.suspend, psutil.Process.kill):  # None may see another die.
            for process in victims:
                with suppress(psutil.Error):
                    act(process)
        fresh = "f=$(mktemp); cat /proc/sys/kernel/random/uuid >$f"
        self.run(
            "sh", "-c", f"{fresh}; mount --bind $f /proc/sys/kernel/random/boot_id", check=True
        )

    def job_processes(self):
        """On any host: those of the users, and wardens and keepers."""
        hosts = {_namespace(each) for each in (self._init, *self._init.children(recursive=True))}
        return [
            process
            for process in psutil.process_iter(["uids", "name", "status"])
            if (process.info["uids"].real or process.info["name"] in ("warden", "keeper"))
            and process.info["status"] != psutil.STATUS_ZOMBIE
            and _namespace(process) in hosts - {None}
        ]


def _namespace(process):
    with suppress(OSError):
        return os.readlink(f"/proc/{process.pid}/ns/pid")
    return None
