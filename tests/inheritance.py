"""Gives the suite the same start, whoever runs it and however: under nohup, cron or a scheduler."""

import ctypes
import locale
import os
import pwd
import resource
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

KEPT = ("PYTEST_", "PYTHONPATH", "LD_LIBRARY_PATH", "CLIENTS_VENV", "SIMULATION_SEEDS", "FUZZ_")
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
PROFILES = (".profile", ".bash_profile", ".bash_login", ".bashrc")
CLONE_NEWNS = 0x20000
SOFT_LIMITS = {
    resource.RLIMIT_CORE: 0,
    resource.RLIMIT_NOFILE: 1024,
    resource.RLIMIT_STACK: 8 << 20,
    resource.RLIMIT_AS: None,  # None stands for the hard limit.
    resource.RLIMIT_CPU: None,
    resource.RLIMIT_DATA: None,
    resource.RLIMIT_FSIZE: None,
    resource.RLIMIT_NPROC: None,
}


def start_afresh():
    _reset_signals()
    _reset_limits()
    _reset_environment()
    _hide_profiles()
    os.umask(0o022)


def _reset_signals():
    # Python ignores these two for its own sake, and `subprocess` restores them.
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if signal.getsignal(number) is signal.SIG_IGN:
            # A handler keeps the suite alive under nohup, and no child inherits it.
            spared = number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT)
            signal.signal(number, (lambda *_: None) if spared else signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


def _reset_limits():
    for which, wanted in SOFT_LIMITS.items():
        _, hard = resource.getrlimit(which)
        fits = wanted is not None and (hard == resource.RLIM_INFINITY or wanted < hard)
        resource.setrlimit(which, (wanted if fits else hard, hard))


def _reset_environment():
    user = pwd.getpwuid(os.getuid())
    kept = {name: value for name, value in os.environ.items() if name.startswith(KEPT)}
    os.environ.clear()
    os.environ.update(
        kept,
        PATH=f"{Path(sys.executable).parent}:{SYSTEM_PATH}",
        HOME=user.pw_dir,
        USER=user.pw_name,
        LOGNAME=user.pw_name,
        SHELL="/bin/sh",
        LANG="C.UTF-8",
    )
    locale.setlocale(locale.LC_CTYPE, "")
    tempfile.tempdir = None  # It may have been read from TMPDIR already.


def _hide_profiles():
    """Jobs' login shells read them. One that is killed in pyenv's leaves a lock for all later ones.

    Only root can hide them, in a mount namespace of the suite's own.
    """
    profiles = [path for name in PROFILES if (path := Path.home() / name).is_file()]
    if profiles and ctypes.CDLL(None).unshare(CLONE_NEWNS) == 0:
        subprocess.run(["mount", "--make-rslave", "/"], check=True)
        for profile in profiles:
            subprocess.run(["mount", "--bind", os.devnull, profile], check=True)
