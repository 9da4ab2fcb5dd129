"""What pip installs works on its own, away from the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
PIP = (sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check")
OFFLINE = ("--no-deps", "--no-index", "--no-build-isolation")


def run(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def repository(tmp_path):
    """A repository of the working tree as it is now, without what git ignores."""
    copy = tmp_path / "repository"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".git", ".venv", ".*_cache"))
    git = ("git", "-C", copy, "-c", "user.name=Test", "-c", "user.email=test@example.org")
    run(*git, "init")
    run(*git, "add", ".")
    run(*git, "-c", "commit.gpgsign=false", "commit", "--no-verify", "-m", "Snapshot")
    run(*git, "clean", "-fdx")
    return copy


def wheel_of(repository):
    run(*PIP, "wheel", *OFFLINE, "--wheel-dir", repository / "dist", repository)
    return next(repository.glob("dist/bpspool-*.whl"))


def address_of(repository):
    return f"git+{repository.as_uri()}"


@pytest.mark.parametrize("source_of", [wheel_of, address_of])
def test_an_install_runs_a_job_once_its_source_is_gone(source_of, repository, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("install")
    prefix = scratch / "venv"
    venv.create(prefix, symlinks=True)
    packages = next(prefix.glob("lib/*/site-packages"))
    # It borrows the dependencies, and comes before any bpspool that lies among them.
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    pip = (prefix / "bin/python", *PIP[1:])
    run(*pip, "install", *OFFLINE, "--ignore-installed", source_of(repository), cwd=scratch)
    shutil.rmtree(repository)

    assert [path.name for path in prefix.glob("bin/[bq]*")] == ["bpspool"]
    assert (packages / "nodeagent/native/bin/hook.so").is_file()
    assert any((packages / "spooler/conf").iterdir())

    environment = {"PATH": f"{prefix}/bin:{os.defpath}", "BPSPOOL_HOME": str(scratch / "spool")}
    place = {"cwd": scratch, "env": environment, "stdin": subprocess.DEVNULL}
    shutil.copy("/bin/echo", scratch / "heavy")
    (scratch / "job.sh").write_text("#!/bin/sh\n./heavy installed\n")
    try:
        run("bpspool", "up", "--slots", "1", **place)
        assert run("bpspool", "run", "job.sh", **place) == "installed\n"
    finally:
        run("bpspool", "down", **place)
