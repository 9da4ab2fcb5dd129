"""One job of a cluster: what its submit commands say once their macros are expanded."""

import os
import re
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from math import ceil

from spooler import classad
from spooler.classad import Ad, Expression
from spooler.dialects.condor import late_macros, words
from spooler.dialects.condor.description import Description
from spooler.dialects.condor.keywords import HONOURED
from spooler.dialects.condor.submit_file import TRUTHS
from spooler.model.refusal import Refusal

UNIVERSES = {"vanilla": 5, "scheduler": 7, "parallel": 11, "local": 12}
DAGMAN = "/commands/condor/condor_dagman"  # Under the directory of the master's agent.
_SIZE = re.compile(r"(\d{1,15}(?:\.\d*)?|\.\d+)\s*(?:([kmgt])(?:i?b)?|(b))?", re.I | re.ASCII)


class BadCommand(Refusal):
    def __init__(self, name: str, problem: object) -> None:
        super().__init__(f"{name.replace('my.', '+')}: {problem}")
        self.name = name


@contextmanager
def blaming(name: str) -> Iterator[None]:
    try:
        yield
    except BadCommand:
        raise
    except (Refusal, classad.ClassAdError) as error:
        raise BadCommand(name, error) from None


class Proc:
    def __init__(
        self, description: Description, cluster: int, number: int, node: int | None = None
    ) -> None:
        self.description, self.cluster, self.number = description, cluster, number
        self.macros = description.macros(cluster, number, node)
        self.match: tuple[Ad, Ad] | None = None  # Its own ad and its node's, once it has one.

    def spelling(self, command: str) -> str | None:
        """Whichever of the command's names the file uses."""
        for name in (command, *HONOURED.get(command, ())):
            if name in self.macros.defined or name in self.macros.own:
                return name
        return None

    def text(self, command: str) -> str:
        if (name := self.spelling(command)) is None:
            return ""
        try:  # `blaming` would take most of the time.
            text = (self.macros.value(name) or "").strip()
            return late_macros.expand(text, *self.match) if self.match and "$$(" in text else text
        except (Refusal, classad.ClassAdError) as error:
            raise BadCommand(name, error) from None

    def expression(self, command: str) -> Expression | None:
        if not (text := self.text(command)):
            return None
        try:
            return classad.parse(text, literal_backslash=True)
        except classad.ClassAdError as error:
            raise BadCommand(command, f"{text[:60]!r} is not an expression: {error}") from None

    def flag(self, command: str, default: bool = False) -> bool:
        text = self.text(command)
        value = TRUTHS.get(text.lower(), self.macros.evaluate(f"({text})")) if text else default
        if not isinstance(value, int):
            raise BadCommand(command, f'"{text}" is neither true nor false; write one of those')
        return bool(value)

    def integer(self, command: str, least: int = 0) -> int | None:
        if not (text := self.text(command)):
            return None
        value = self.macros.evaluate(f"({text})")
        if not isinstance(value, int | float) or not least <= value < 2**62:
            wanted = "a whole number" + (f" of {least} or more" if least >= 0 else "")
            raise BadCommand(command, f'"{text}" will not do; write {wanted}')
        return int(value)

    def size(self, command: str, unit: int) -> int | Expression | None:
        """In units of that many bytes, which a bare number counts too."""
        if match := _SIZE.fullmatch(self.text(command)):
            scale = 1024 ** ("kmgt".index(match[2].lower()) + 1) if match[2] else unit
            return ceil(float(match[1]) * (1 if match[3] else scale) / unit)
        return self.expression(command)

    def choice(self, command: str, *choices: str) -> str:
        """The first is the default."""
        text = self.text(command).strip('"').lower() or choices[0]
        if text not in choices:
            raise BadCommand(command, f'"{text}" is not supported; use {", ".join(choices)}')
        return text

    def signal(self, command: str, default: int) -> int:
        text = self.text(command).upper() or str(default)
        for each in signal.Signals:
            if text in (each.name, each.name[3:], str(each.value)):
                return each.value
        raise BadCommand(command, f'"{text}" is not a signal; write one such as SIGTERM')

    def path(self, command: str) -> str:
        text = self.text(command)
        return os.path.join(self.directory, text) if text else ""

    @cached_property
    def universe(self) -> str:
        return self.choice("universe", *UNIVERSES)

    @property
    def takes_slots(self) -> bool:
        return self.universe in ("vanilla", "parallel")

    @cached_property
    def directory(self) -> str:
        named = self.text("initialdir")
        return _tidy(self.description.directory, named) if named else self.description.directory

    @property
    def executable(self) -> str:
        """It alone is found from where the job was submitted, not from initialdir."""
        if not (text := self.text("executable")):
            raise BadCommand("executable", "it is missing; add a line executable = PROGRAM")
        return _tidy(self.description.directory, text)

    @property
    def is_dagman(self) -> bool:
        """It only waits for other jobs, so quotas do not count it."""
        return not self.takes_slots and self.executable.endswith(DAGMAN)

    @property
    def arguments(self) -> list[str]:
        with blaming("arguments"):
            return words.arguments(self.text("arguments"))

    @property
    def environment(self) -> dict[str, str]:
        with blaming("environment"):
            return words.environment(self.text("environment"))

    @property
    def logs(self) -> list[str]:
        paths = dict.fromkeys((self.path("log"), self.path("dagman_log")))
        return [path for path in paths if path not in ("", os.devnull)]


def _tidy(directory: str, path: str) -> str:
    """Keeps "..", which may follow a link."""
    parts = os.path.join(directory, path).split("/")
    return "/" + "/".join(part for part in parts if part not in ("", "."))
