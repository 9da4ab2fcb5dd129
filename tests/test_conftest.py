"""The suite's verdict does not depend on who starts it, and in CI it leaves nothing out."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parent
LOOK = """
import subprocess

def test_look():
    script = "grep '^Sig[IB]' /proc/self/status; umask; ulimit -Sa; env | grep -v ^PYTEST_ | sort"
    subprocess.run(["bash", "-c", f"({script}) > seen"], check=True)
"""
ODD_START = """umask 077; ulimit -S -n 300 -s 4096 -f 99999 -t 999
    export LC_ALL=POSIX TZ=Asia/Tokyo OMP_NUM_THREADS=3 MAKEFLAGS=-j9 BPSPOOL_PLACEMENT=node
    exec env --ignore-signal=HUP,INT,QUIT,USR2 --block-signal=TERM,USR1 "$@" """


def run_suite(folder, test, start='exec "$@"', **variables):
    shutil.copy(TESTS / "conftest.py", folder)
    (folder / "test_it.py").write_text(test)
    (folder / "test_other.py").write_text("def test_nothing(): pass")
    path = os.pathsep.join(filter(None, [str(TESTS.parent), os.environ.get("PYTHONPATH")]))
    return subprocess.run(
        ["bash", "-c", start, "bash", sys.executable, "-m", "pytest", "-p", "no:cacheprovider"],
        cwd=folder,
        env={"PATH": os.defpath, "PYTHONPATH": path, **variables},
        capture_output=True,
        text=True,
    )


def test_tests_inherit_nothing_from_whoever_starts_them(tmp_path):
    assert run_suite(tmp_path, LOOK).returncode == 0
    plain = (tmp_path / "seen").read_text()
    assert run_suite(tmp_path, LOOK, ODD_START).returncode == 0
    assert (tmp_path / "seen").read_text() == plain


@pytest.mark.parametrize(
    "test", ["def test_it(): pytest.skip('no widget')", "pytest.importorskip('widget')"]
)
def test_skip_fails_the_run_only_where_all_must_run(tmp_path, test):
    assert run_suite(tmp_path, f"import pytest\n{test}").returncode == 0
    strict = run_suite(tmp_path, f"import pytest\n{test}", PYTEST_ADDOPTS="--no-skips")
    assert strict.returncode != 0 and "widget" in strict.stdout
