"""condor_submit_dag and condor_dagman. Each reads too many files to run inside the spooler."""

import json
import os
import sys

from spooler.dialects.call import Call
from spooler.model.refusal import Refusal

# -E: a user's PYTHONPATH is for their own Python.
_PROGRAM = (sys.executable, "-Xutf8", "-E", "-P", "-m", "spooler.dagman")
# Carries the command's words, since anyone can read a process's arguments.
WORDS_VARIABLE = b"BPSPOOL_DAG_WORDS"
_MAX_WORDS = 120_000  # Linux takes 128 kB for one variable.


async def condor_submit_dag(call: Call) -> int:
    return _become(call, "submit")


async def condor_dagman(call: Call) -> int:
    if call.inside is None:
        raise Refusal("it runs only as a job; use condor_submit_dag")
    return _become(call, "run")


def _become(call: Call, verb: str) -> int:
    master = call.state.nodes.get(call.state.site.master)
    if master is None or master.hello is None:
        raise Refusal("the master's agent has never run; use `bpspool up`")
    dagman = f"{master.hello.directory}/commands/{call.dialect}/condor_dagman"
    words = json.dumps([os.fsdecode(word) for word in call.arguments]).encode()
    if len(words) > _MAX_WORDS:
        raise Refusal(f"the arguments are over {_MAX_WORDS:,} bytes; use INCLUDE or ENV SET")
    environment = map(b"=".join, (call.environment | {WORDS_VARIABLE: words}).items())
    return call.become([os.fsencode(word) for word in (*_PROGRAM, verb, dagman)], list(environment))
