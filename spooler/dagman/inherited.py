"""What the jobs that this process submits inherit from it."""

import os
from pathlib import Path

from spooler import submission
from spooler.dialects.condor.condor_dagman import WORDS_VARIABLE
from spooler.dialects.condor.context import Context
from spooler.model.job import Placement
from spooler.model.refusal import Refusal


def inherited_context(dagman: str) -> Context:
    """condor_dagman lies among the commands of the submitter's dialect."""
    inherited = submission.inherited_environment()
    entries = Path("/proc/self/environ").read_bytes().split(b"\0")  # Python adds to its own copy.
    environment = dict(entry.partition(b"=")[::2] for entry in entries if entry)
    del environment[WORDS_VARIABLE]
    word, named = os.environ.get("BPSPOOL_PLACEMENT", ""), os.environb.get(b"PWD", b"")
    if word and word.lower() not in list(Placement):
        raise Refusal(f'BPSPOOL_PLACEMENT is "{word}"; set it to auto, master or node')
    is_named = named.startswith(b"/") and os.path.realpath(named) == inherited.directory
    return Context(
        directory=named if is_named else inherited.directory,
        environment=environment,
        source="",
        umask=inherited.umask,
        rules=inherited.rules,
        placement=Placement(word.lower()) if word else None,
        commands=Path(dagman).parent.name,
    )


def variables(context: Context) -> dict[str, str]:
    return {os.fsdecode(name): os.fsdecode(value) for name, value in context.environment.items()}
