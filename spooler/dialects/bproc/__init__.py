"""BProc's commands, which reach nodes by number, and the stand-ins for rsh and ssh."""

from spooler.dialects import parallel
from spooler.dialects.bproc import bpcp, bpctl, bpsh, bpstat, getnodes, rsh
from spooler.dialects.dialect import Dialect

_COMMANDS = (bpcp.bpcp, bpctl.bpctl, bpsh.bpsh, bpstat.bpstat, getnodes.getnodes)
_STAND_INS = {"rsh": rsh.rsh, "ssh": rsh.rsh, parallel.LAUNCHER: rsh.rsh}

DIALECT = Dialect(
    name="bproc",
    commands={command.__name__: command for command in _COMMANDS},
    job_commands=_STAND_INS,
    links=tuple(f"{parallel.STAND_INS}/{name}" for name in _STAND_INS),
)
