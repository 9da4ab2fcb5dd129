"""What bpspool must know of a site's scheduler, and how it runs that scheduler's commands."""

import os
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from nodeagent.protocol.allocation import Allocation
from nodeagent.protocol.text import printable, with_look_alike
from spooler.model.pilot import Bounds, SiteAccess, SiteJob
from spooler.model.refusal import Refusal

PATIENCE_SECONDS = 60
LONGEST_MESSAGE = 600

Option = tuple[str, tuple[str, ...]]  # Its name, and its values.


class SiteError(Exception):
    """In the site's own words."""


class CommandRunner(Protocol):
    def __call__(self, *argv: str, script: bytes = b"") -> str: ...


@dataclass(frozen=True)
class SiteScheduler:
    title: str
    submit: str  # The names of its three commands.
    query: str
    cancel: str
    refused: Mapping[str, str]  # Options, each with the cure.
    trial: tuple[str, ...]  # The options that make a submission a mere check.
    foreign: str  # A pattern of the variables that its commands must not inherit.
    split: Callable[[Sequence[str]], Iterator[Option]]
    bounds: Callable[[Sequence[Option]], Bounds]
    submission: Callable[[str, str, Sequence[str]], list[str]]  # From a name, a log and options.
    site_jobs: Callable[[CommandRunner, str, Callable[[str, str], bool]], list[SiteJob]]
    allocation: Callable[[Mapping[str, str], Sequence[Option]], Allocation]

    def options(self, words: Sequence[str]) -> list[Option]:
        found = list(self.split(words))
        for name, values in found:
            if not name.startswith("-"):
                cause = f"{name!r} is not an option of {self.submit}"
                advice = "give only options, and submit your scripts to bpspool"
                raise Refusal(with_look_alike(f"{cause}; {advice}", name))
            for spelling in (name, " ".join((name, *values))):
                if cure := self.refused.get(spelling):
                    raise Refusal(f"a pilot cannot take {spelling}; {cure}")
        return found


def run(access: SiteAccess, *argv: str, script: bytes = b"") -> str:
    """Gives the output of one of the site's commands. Raises SiteError."""
    command = argv[0]
    try:
        done = subprocess.run(
            [access.programs[command], *argv[1:]],
            input=script,
            capture_output=True,
            env=access.environment,
            cwd=access.directory if os.path.isdir(access.directory) else "/",
            timeout=PATIENCE_SECONDS,
            umask=0o077,
        )
    except subprocess.TimeoutExpired:
        raise SiteError(f"{command} did not answer in {PATIENCE_SECONDS} s") from None
    except OSError as error:
        raise SiteError(f"{printable(access.programs[command])}: {error.strerror}") from None
    if done.returncode:
        said = one_line(done.stderr + b"\n" + done.stdout)
        raise SiteError(said or f"{command} ended with status {done.returncode}")
    return done.stdout.decode(errors="replace")


def one_line(text: bytes) -> str:
    lines = (printable(b" ".join(line.split())) for line in text.splitlines())
    return "; ".join(filter(None, lines))[-LONGEST_MESSAGE:]


def devices(text: str) -> tuple[str, ...]:
    """The GPUs in a list such as $CUDA_VISIBLE_DEVICES."""
    names = text.replace(",", " ").split()
    return tuple(name for name in names if name.isdigit() or name.startswith(("GPU-", "MIG-")))


def mentions_gpus(options: Sequence[Option]) -> bool:
    return any("gpu" in word.lower() for name, values in options for word in (name, *values))
