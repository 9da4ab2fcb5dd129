"""Parses the command line, and runs the verb that was asked for."""

import gc
import sys
from collections.abc import Callable
from importlib import import_module
from keyword import iskeyword

import typer

from nodeagent.protocol.release import VERSION
from nodeagent.protocol.text import with_look_alike
from spooler.admin.usage_errors import explain
from spooler.model.refusal import Refusal

TAKE_A_COMMAND = ("run", "shell")  # Their options end at the first argument.


def application(verbs: tuple[str, ...]) -> typer.Typer:
    app = typer.Typer(
        help="Run the script from your laptop on a cluster, unchanged.",
        epilog="Start with `bpspool run SCRIPT`. `bpspool COMMAND --help` explains each command.",
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_options)
    for name in verbs:
        in_python = name + "_" * iskeyword(name)
        verb = getattr(import_module(f"spooler.admin.{in_python}"), in_python)
        if isinstance(verb, typer.Typer):
            app.add_typer(verb, name=name)
        else:
            settings = {"allow_interspersed_args": name not in TAKE_A_COMMAND}
            app.command(context_settings=settings)(verb)
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        print("bpspool", VERSION)
        raise typer.Exit


def _options(
    version: bool = typer.Option(
        False, "--version", callback=_print_version, is_eager=True, help="Print the version."
    ),
) -> None:
    """Run the script from your laptop on a cluster, unchanged."""


def dispatch(verbs: tuple[str, ...], fail: Callable[[str, int], None]) -> None:
    asked = tuple(verb for verb in sys.argv[1:2] if verb in verbs)  # Importing one is quicker.
    try:
        app = application(asked or verbs)
        gc.freeze()  # No collection need look at the modules again, even at the exit.
        gc.enable()
        sys.exit(app(prog_name="bpspool", standalone_mode=False))
    except Refusal as refusal:
        fail(str(refusal), 1)
    except typer.Abort:
        sys.exit(130)
    except Exception as error:
        from spooler.api import Error  # Most verbs do without it.

        if isinstance(error, Error):
            fail(str(error), 1)
        if not hasattr(error, "format_message"):  # Typer's usage errors have no public class.
            raise
        if type(error).__name__ == "NoArgsIsHelpError":
            print(error.format_message(), file=sys.stderr)
            sys.exit(2)
        message = explain(error)
        if asked == ("pilot",) and type(error).__name__ == "NoSuchOption":
            message += "; put the site's options after --"
        message += f"; see `{' '.join(('bpspool', *asked))} --help`"
        fail(with_look_alike(message, " ".join(sys.argv[1:])), 2)
