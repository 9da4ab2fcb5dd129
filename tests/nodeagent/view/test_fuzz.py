import subprocess
import sys

from tests.nodeagent.view import fuzz, mounted
from tests.nodeagent.view.requests import TYPES


def test_the_server_survives_any_request_and_stays_within_its_root(folder):
    argv = ["unshare", "--mount", sys.executable, "-m", fuzz.__name__, folder, "1", "30"]
    done = subprocess.run(argv, capture_output=True, text=True, cwd=mounted.ROOT)
    assert done.returncode == 0, done.stderr
    # On tmpfs, only a recent kernel has users' extended attributes.
    wanted = {kind for kind in TYPES if "XATTR" not in kind}
    # A thread answers these two, and the input may end first.
    assert set(done.stdout.split()) >= wanted - {"DIGEST", "FSYNC"}
