"""What condor_submit_dag and condor_dagman become: `submit|run PATH_OF_CONDOR_DAGMAN`."""

import gc
import json
import os
import sys

from nodeagent.protocol.text import printable
from spooler.dagman.inherited import inherited_context
from spooler.dagman.options import read_options
from spooler.dagman.run import run
from spooler.dagman.submit import submit
from spooler.dialects.condor.condor_dagman import WORDS_VARIABLE
from spooler.dialects.condor.options import Shown
from spooler.model.refusal import Refusal

VERBS = {"submit": submit, "run": run}


def main() -> int:
    verb, dagman = sys.argv[1:]
    arguments = json.loads(os.environb.pop(WORDS_VARIABLE))
    gc.set_threshold(100_000)  # A large graph is many small objects, and none is garbage.
    try:
        return VERBS[verb](read_options(arguments), inherited_context(dagman), dagman)
    except Shown as shown:
        print(shown.text("condor_submit_dag"), end="")
        return 0
    except Refusal as refusal:
        why = str(refusal)
    except OSError as error:
        why = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except KeyboardInterrupt:
        return 130
    print(f"ERROR: {printable(why)}", file=sys.stderr)
    return 1


if __name__ == "__main__":
    status = main()
    sys.stdout.flush()
    os._exit(status)  # Taking a large graph apart would only keep the user waiting.
