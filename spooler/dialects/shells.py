"""Starts a job through a login shell, whose profile is where sites define `module`."""

import os
import shlex
from collections.abc import Sequence

from msgspec.structs import replace

from nodeagent.protocol.attempt import Launch
from spooler.dialects.launch import variables
from spooler.dialects.script_text import interpreter
from spooler.dialects.submitter import DEFAULT_PATH

_BOURNE_SHELLS = (b"sh", b"ash", b"bash", b"dash", b"ksh", b"mksh", b"zsh")
_C_SHELLS = (b"csh", b"tcsh")


def login_name(shell: bytes) -> bytes:
    """A shell whose argv[0] starts with a dash reads the profiles."""
    return b"-" + os.path.basename(shell)


def restoring_path(shell: bytes, launch: Launch) -> bytes:
    """A command that puts the job's own folders first again, since Debian's profile drops them."""
    own = variables(launch).get(b"PATH", b"").removesuffix(b":" + DEFAULT_PATH)
    quoted, name = os.fsencode(shlex.quote(os.fsdecode(own))), os.path.basename(shell)
    if name in _C_SHELLS:
        return b'setenv PATH %b:"$PATH"; ' % quoted
    return b'PATH=%b:"$PATH"; ' % quoted if name in _BOURNE_SHELLS else b""


def after_login(shell: bytes, launch: Launch) -> Launch:
    """The launch's program gets what the profiles export. Any other program is no login shell."""
    name, restore = login_name(shell), restoring_path(shell, launch)
    if not restore:
        return launch
    if os.path.basename(shell) in _C_SHELLS:
        lead: tuple[bytes, ...] = (name, b"-c", restore + b"exec $argv:q")
    else:
        lead = (name, b"-c", restore + b'exec "$@"', name)
    return replace(launch, program=shell, argv=(*lead, *launch.argv))


def with_script_options(chosen: Sequence[bytes], script: bytes) -> tuple[bytes, ...]:
    """`-S /bin/bash` keeps the option of a first line such as `#!/bin/bash -l`."""
    program, *options = interpreter(script)
    same = os.path.basename(program) == os.path.basename(chosen[0])
    return (*chosen, *(options if same else ()))
