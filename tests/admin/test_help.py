"""`--help` has a line for every verb, option and argument."""

import typer

from spooler.admin.command_line import application
from spooler.admin.main import VERBS


def unexplained(command, name):
    if not command.help:
        yield name
    yield from (f"{name} {each.name}" for each in command.params if not each.help)
    for verb, below in getattr(command, "commands", {}).items():
        yield from unexplained(below, f"{name} {verb}")


def test_every_verb_option_and_argument_is_explained():
    assert not list(unexplained(typer.main.get_command(application(VERBS)), "bpspool"))
