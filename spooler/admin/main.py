"""Finds the verb that was asked for, and turns each failure into one line."""

import os
import sys
from importlib import import_module

import typer

from spooler.api import Error
from spooler.dialects.text import printable
from spooler.model.refusal import Refusal

# Each is the function, or the group, of that name in the module of that name.
VERBS = (
    *("run", "trace", "advise", "link", "shell"),
    *("jobs", "why", "wait", "logs", "top", "ps", "cancel", "hold", "release", "usage"),
    *("dag", "claim", "share"),
    *("up", "down", "status", "serve", "agent", "node", "pilot"),
    *("doctor", "pe", "reload", "backup"),
)
TAKE_A_COMMAND = ("run", "shell")  # Their options end at the first argument.


def application(verbs: tuple[str, ...]) -> typer.Typer:
    app = typer.Typer(
        help="Run the script from your laptop on a cluster, unchanged.",
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_options)
    for name in verbs:
        verb = getattr(import_module(f"spooler.admin.{name}"), name)
        if isinstance(verb, typer.Typer):
            app.add_typer(verb, name=name)
        else:
            settings = {"allow_interspersed_args": name not in TAKE_A_COMMAND}
            app.command(context_settings=settings)(verb)
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        print("bpspool", import_module("importlib.metadata").version("bpspool"))
        raise typer.Exit


def _options(
    version: bool = typer.Option(
        False, "--version", callback=_print_version, is_eager=True, help="Print the version."
    ),
) -> None:
    """Run the script from your laptop on a cluster, unchanged."""


def main() -> None:
    asked = tuple(verb for verb in sys.argv[1:2] if verb in VERBS)  # One loads sooner than all.
    try:
        sys.exit(application(asked or VERBS)(prog_name="bpspool", standalone_mode=False))
    except (Refusal, Error) as refusal:
        _fail(str(refusal), 1)
    except (KeyboardInterrupt, typer.Abort):
        sys.exit(130)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        sys.exit(141)
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), 1)
    except Exception as error:
        if not hasattr(error, "format_message"):  # Typer's usage errors have no public class.
            raise
        if "\n" in (message := error.format_message()):  # The help, for a bare group.
            print(message, file=sys.stderr)
            sys.exit(2)
        if asked == ("pilot",) and "No such option" in message:
            message += "; put the site's options after --"
        _fail(f"{message.rstrip('.')}; see `{' '.join(('bpspool', *asked))} --help`", 2)


def _fail(message: str, status: int) -> None:
    print(f"bpspool: {printable(message)}", file=sys.stderr)
    sys.exit(status)
