"""The testbed as its users see it: each of them types shell commands on some host."""

import json
import subprocess
from contextlib import contextmanager

import pytest

from tests.testbed import Testbed, obstacle


class Hosts:
    def __init__(self, testbed):
        self._testbed = testbed
        self.home = testbed.environment["BPSPOOL_HOME"]

    def start(self, user, script, host=None, **options):
        argv = ("sh", "-ec", f"cd ~ 2>/dev/null || cd /\n{script}")
        who = None if user == "root" else user
        return self._testbed.start(*argv, user=who, node=host, errors="replace", **options)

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
def hosts_of(**options):
    if reason := obstacle():
        pytest.skip(reason)
    with Testbed(**options) as testbed:
        yield Hosts(testbed)
