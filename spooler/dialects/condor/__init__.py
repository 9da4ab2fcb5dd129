"""HTCondor's commands, and the conventions that its jobs run under."""

from spooler.dialects.condor import (
    acting,
    condor_history,
    condor_q,
    condor_status,
    condor_submit,
    condor_userprio,
    condor_wait,
    dress,
    user_log,
)
from spooler.dialects.condor.dag.commands import condor_dagman, condor_submit_dag
from spooler.dialects.dialect import Dialect

_COMMANDS = (
    acting.condor_hold,
    acting.condor_release,
    acting.condor_rm,
    condor_history.condor_history,
    condor_q.condor_q,
    condor_status.condor_status,
    condor_submit.condor_submit,
    condor_userprio.condor_userprio,
    condor_wait.condor_wait,
    condor_submit_dag,
    condor_dagman,
)

DIALECT = Dialect(
    name="condor",
    commands={command.__name__: command for command in _COMMANDS},
    dress=dress.dress,
    log=user_log.entries,
)
