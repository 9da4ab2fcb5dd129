"""Grid Engine's commands, and the conventions that its jobs run under.

A job's options are kept as they were given, in a `Request`. Its spec and payload are made from
that, so `qstat -j` can show the options and `qalter` can change them and make both again. Programs
parse what these commands print, so texts, streams and exit statuses follow cases recorded from
Grid Engine, in `tests/dialects/gridengine/cases/`.

Each command has a file of its own name. Read the rest by the command that they serve:

1. `qsub.py`: `options.py`, `order.py` and `directives.py` read the options into `request.py`;
   `spec.py`, `resources.py` and `payload.py` make the job; `launch.py` starts its steps.
2. `qstat.py`: `qstat_view.py` reads the flags, `job_rows.py` and `instances.py` make the rows, and
   `qstat_text.py` or `qstat_xml.py` prints them. `details.py` is `qstat -j`.
3. `qdel.py`, `qmod.py` and `qalter.py`: `selection.py` and `targets.py` find the jobs.
4. `qconf.py`: `definitions.py`, `complex_text.py` and `quota_text.py` have the formats;
   `qconf_changes.py` and `qconf_resources.py` apply them; `sources.py` settles between qconf and
   the admin's files.
5. `drmaa.py` answers libdrmaa.so, and `drmaa_template.py` reads its job templates.
"""

from spooler.dialects.dialect import Dialect
from spooler.dialects.gridengine import (
    drmaa,
    launch,
    qacct,
    qalter,
    qconf,
    qdel,
    qhold,
    qhost,
    qlogin,
    qmod,
    qquota,
    qresub,
    qrls,
    qrsh,
    qselect,
    qstat,
    qsub,
    request,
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
    qquota.qquota,
    qresub.qresub,
    qrls.qrls,
    qrsh.qrsh,
    qselect.qselect,
    qstat.qstat,
    qsub.qsub,
)

DIALECT = Dialect(
    name="gridengine",
    commands={command.__name__: command for command in _COMMANDS} | {"bpspool-drmaa": drmaa.drmaa},
    links=launch.LINKS,
    adapt_launch=launch.adapt_launch,
    lasting_request=request.lasting,
    request_has_dependencies=True,
    sets_script_variables=True,
    clear_error_command="qmod -cj",
    script_output="the job's own output files, or its .po and .pe files",
)
