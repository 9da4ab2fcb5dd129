"""Each script in cases/ must print what it printed beside Debian's Grid Engine 8.1.9."""

import os
import pwd
import subprocess
import tempfile
from pathlib import Path

import pytest

CASES = Path(__file__).parent / "cases"
# Whoever starts the test cluster manages it, and so may raise a priority.
FOR_PLAIN_USERS = {"bad-priorities-are-refused"}
NAMES = sorted({case.stem for case in CASES.glob("*.sh")} - FOR_PLAIN_USERS)


@pytest.mark.parametrize("name", NAMES)
def test_case_prints_what_grid_engine_did(cluster, name):
    home = pwd.getpwuid(os.getuid()).pw_dir  # Jobs start there, and cases name paths by it.
    with tempfile.TemporaryDirectory(prefix="bpspool-case-", dir=home) as directory:
        variables = {"CASES": str(CASES), "HOME": home, "LC_ALL": "C", "PWD": directory}
        case = subprocess.run(
            ["bash", CASES / f"{name}.sh"],
            cwd=directory,
            env=cluster.environment | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
    assert case.stdout == (CASES / f"{name}.expected").read_text(), case.stderr
