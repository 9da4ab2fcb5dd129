"""BProc's commands, which reach nodes by number, and the stand-ins for rsh and ssh.

This dialect has no jobs of its own. Inside a job, its commands run programs on the nodes of that
job's grant. Outside one, they first get a grant as a native job, so that the scheduler knows of
the work. The client then becomes a ghost, and no stream passes through the spooler.

Read `node_list.py`, `reach.py` and `programs.py`, and then `bpsh.py` with `fan_out.py`. Each other
command has a file of its own name.
"""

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
