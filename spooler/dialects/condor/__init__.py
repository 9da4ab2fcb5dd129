"""HTCondor's commands, and the conventions that its jobs run under.

A cluster is one job, and its procs are that job's tasks. The submit file is stored once, as a
`Description`, and a proc's macros are expanded from it whenever they are needed, with the same
result each time. Ads are not stored either: `cluster.py` makes one for a job of any dialect.

Read it in this order:

1. The submit language: `submit_file.py`, `queue_statement.py`, `macros.py`, `keywords.py`,
   `description.py` and `proc.py`.
2. Submitting: `condor_submit.py`, `submission.py`, `demand.py` and `attributes.py`.
3. Running: `launch.py`, `transfer.py`, `conventions.py` and `user_log.py`.
4. Listing and control: `cluster.py`, `selection.py`, `condor_q.py`, `acting.py` and
   `condor_qedit.py`.

`condor_dagman.py` only starts `spooler.dagman`, which uses groups 1 and 2 in its own process.
"""

from spooler.dialects.condor import (
    acting,
    condor_history,
    condor_q,
    condor_qedit,
    condor_status,
    condor_submit,
    condor_userprio,
    condor_version,
    condor_wait,
    description,
    launch,
    user_log,
)
from spooler.dialects.condor.condor_dagman import condor_dagman, condor_submit_dag
from spooler.dialects.condor.conventions import CondorConventions
from spooler.dialects.dialect import Dialect

_COMMANDS = (
    acting.condor_hold,
    acting.condor_release,
    acting.condor_rm,
    condor_history.condor_history,
    condor_q.condor_q,
    condor_qedit.condor_qedit,
    condor_status.condor_status,
    condor_version.condor_version,
    condor_submit.condor_submit,
    condor_userprio.condor_userprio,
    condor_wait.condor_wait,
    condor_submit_dag,
    condor_dagman,
)

DIALECT = Dialect(
    name="condor",
    commands={command.__name__: command for command in _COMMANDS},
    adapt_launch=launch.adapt_launch,
    log=user_log.entries,
    conventions=CondorConventions(),
    lasting_request=description.lasting,
    transfers_files=True,
)
