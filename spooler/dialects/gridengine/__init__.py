"""Grid Engine's commands, and the conventions that its jobs run under."""

from spooler.dialects.dialect import Dialect
from spooler.dialects.gridengine import (
    dress,
    qacct,
    qalter,
    qconf,
    qdel,
    qhold,
    qhost,
    qlogin,
    qmod,
    qresub,
    qrls,
    qrsh,
    qselect,
    qstat,
    qsub,
)

_COMMANDS = (
    qacct.qacct,
    qalter.qalter,
    qconf.qconf,
    qdel.qdel,
    qhold.qhold,
    qhost.qhost,
    qlogin.qlogin,
    qmod.qmod,
    qresub.qresub,
    qrls.qrls,
    qrsh.qrsh,
    qselect.qselect,
    qstat.qstat,
    qsub.qsub,
)

DIALECT = Dialect(
    name="gridengine",
    commands={command.__name__: command for command in _COMMANDS},
    links=dress.LINKS,
    dress=dress.dress,
)
