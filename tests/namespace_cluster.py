"""scripts/testbed as a fixture: separate hosts, and the real users alice and bob."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

TESTBED = Path(__file__).parents[1] / "scripts/testbed"


class Hosts:
    def __init__(self, inhabitant):
        self._enter = ["nsenter", "-t", str(inhabitant.pid), "-n", "-u", "-m", "-p"]
        self.environment = inhabitant.environ()
        self.home = self.environment["BPSPOOL_HOME"]

    def start(self, user, script, host=None, **options):
        place = ["on", host] if host else []
        who = [] if user == "root" else ["as-user", user]
        argv = [*self._enter, *place, *who, "sh", "-ec", f"cd ~ 2>/dev/null || cd /\n{script}"]
        return subprocess.Popen(argv, env=self.environment, text=True, errors="replace", **options)

    def attempt(self, user, script, host=None):
        """Gives the exit status, and both outputs as one."""
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
        with self.start(user, script, host, stderr=subprocess.STDOUT, **streams) as process:
            try:
                said, _ = process.communicate(timeout=90)
            finally:
                process.kill()
        return process.returncode, said.strip()

    def run(self, user, script, host=None):
        status, said = self.attempt(user, script, host)
        assert status == 0, f"{script}: {said}"
        return said

    def ask(self, user, verb):
        return json.loads(self.attempt(user, f"bpspool {verb} --json")[1])


@contextmanager
def namespace_cluster(*options):
    if os.getuid() != 0 or subprocess.run(["unshare", "-nump", "--fork", "true"]).returncode:
        pytest.skip("needs root, and namespaces")
    environment = {"PATH": f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin:/sbin:/bin"}
    linked = "bpspool link /run/bin; export PATH=/run/bin:$PATH; exec sh -c 'echo; read line'"
    argv = [sys.executable, TESTBED, "--root", *options, "--", "sh", "-c", linked]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(argv, env=environment, **pipes) as testbed:
        assert testbed.stdout.readline(), "the testbed did not start"
        family = psutil.Process(testbed.pid).children(recursive=True)
        yield Hosts(next(each for each in family if each.cmdline()[-1:] == ["echo; read line"]))
