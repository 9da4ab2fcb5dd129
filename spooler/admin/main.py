"""Lists the verbs, takes the quickest way to the one asked for, and prints a failure as a line."""

import gc
import os
import sys

from spooler.admin import run_client

# Each is the function, or the group, of that name in the module of that name. A keyword gets a "_".
VERBS = (
    *("run", "trace", "advise", "link", "shell"),
    *("jobs", "why", "wait", "logs", "top", "web", "ps", "cancel", "hold", "release", "usage"),
    *("retry", "dag", "claim", "share"),
    *("up", "down", "status", "serve", "agent", "node", "pilot"),
    *("doctor", "pe", "reload", "import", "backup", "restore"),
)


def main() -> None:
    try:
        if run_client.is_plain(sys.argv[1:]):
            run_client.run_plain(sys.argv[2:])
        else:
            gc.disable()  # Loading makes many objects, and no garbage.
            from spooler.admin.command_line import dispatch  # The parser takes long to load.

            dispatch(VERBS, _fail)
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        sys.exit(141)
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), 1)


def _fail(message: str, status: int) -> None:
    from nodeagent.protocol.text import printable

    print(f"bpspool: {printable(message)}", file=sys.stderr)
    sys.exit(status)
