"""The commands of PBS and Torque, and the conventions that their jobs run under."""

from spooler.dialects.dialect import Dialect
from spooler.dialects.pbs import control, dress, pbsdsh, pbsnodes, qalter, qselect, qstat, qsub

_COMMANDS = (
    control.qdel,
    control.qhold,
    control.qrls,
    pbsdsh.pbsdsh,
    pbsnodes.pbsnodes,
    qalter.qalter,
    qselect.qselect,
    qstat.qstat,
    qsub.qsub,
)

DIALECT = Dialect("pbs", {command.__name__: command for command in _COMMANDS}, dress=dress.dress)
