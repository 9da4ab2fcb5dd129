"""Reads a submit file: definitions, conditions, includes and queue statements."""

import operator
import os
import random
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from nodeagent.protocol.text import QUOTES, look_alike, with_look_alike
from spooler.dialects.condor import queue_statement
from spooler.dialects.condor.context import Context
from spooler.dialects.condor.description import Description, ProcGroup
from spooler.dialects.condor.files import Files
from spooler.dialects.condor.macros import MAX_TEXT, NAME, Macros
from spooler.model.refusal import Refusal

MAX_INCLUDES = 100
MAX_NESTING = 20
MAX_PROCS = 1_000_000
MAX_KEPT = 16 << 20  # Characters of macros, summed over the queue statements.
LANGUAGE_VERSION = (23, 9, 6)

_DEFINITION = re.compile(r"([+-]?[\w.]+)\s*(@?=)\s*(.*)", re.ASCII | re.DOTALL)
_DIRECTIVE = re.compile(r"(include|error|warning|use)\b([\w\s]*):(.*)", re.IGNORECASE)
_KEYWORD = re.compile(r"(queue|if|elif|else\s+if|else|endif)\b(?!\s*@?=|\.)\s*(.*)", re.IGNORECASE)
_VERSION = re.compile(r"version\s*([<>=]=|[<>]|!=)\s*(\d{1,9}(?:\.\d{1,9}){1,2})", re.IGNORECASE)
_COMPARE = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
TRUTHS = {"true": True, "yes": True, "t": True, "false": False, "no": False, "f": False}


class LocatedRefusal(Refusal):
    """Its text begins with the file and the line."""


@dataclass
class Branch:
    active: bool
    settled: bool  # No later branch of this `if` can be taken.


class SubmitFileReader:
    def __init__(self, context: Context, files: Files) -> None:
        self.warnings: list[str] = []
        self.places: dict[str, str] = {}  # Where each macro was last defined.
        self.own_names: set[str] = set()  # Those that the file itself defines.
        self._context, self._files = context, files
        self._environment = {os.fsdecode(k): os.fsdecode(v) for k, v in context.environment.items()}
        self._defined = _predefined(context)
        self._seed = random.getrandbits(60)
        self._directory = os.fsdecode(context.directory)
        own = dict.fromkeys(("process", "procid", "step", "row", "itemindex"), "0")
        self.macros = Macros(
            self._defined, self._environment, self._directory, own, str(self._seed)
        )
        self._spellings: dict[str, str] = {}
        self._batches: list[ProcGroup] = []
        self._procs = self._kept = self._includes = self._statements = 0

    async def read(self, text: bytes) -> Description:
        context = self._context
        await self._read_lines(context.before, "")
        await self._read_lines(queue_statement.lines_of(text, context.source), context.source)
        if context.queue is not None:
            if self._statements:
                raise Refusal(f"{context.source} has a queue statement already; leave out -queue")
            await self._read_lines([f"queue {context.queue}"], "")
        if not self._statements:
            raise Refusal(f'{context.source} has no queue statement; end it with a line "queue"')
        batches = tuple(self._batches)
        return Description(
            context.source, self._directory, batches, self._spellings, self._asked(), self._seed
        )

    async def _read_lines(self, lines: Sequence[str], source: str, depth: int = 0) -> None:
        branches: list[Branch] = []
        numbered = iter(enumerate(lines, 1))
        following = (line for _, line in numbered)
        for count, (number, first) in enumerate(numbered, 1):
            place = f"{source}:{number}" if source else f'"{first[:60]}"'
            try:
                if line := _continued(first, following):
                    await self._obey(line, following, branches, place, depth)
            except LocatedRefusal:
                raise
            except Refusal as refusal:
                raise LocatedRefusal(with_look_alike(f"{place}: {refusal}", first)) from None
            if count % 2000 == 0:
                await self._files.pause()

    async def _obey(
        self, line: str, following: Iterator[str], branches: list[Branch], place: str, depth: int
    ) -> None:
        keyword = _KEYWORD.fullmatch(line)
        if keyword and keyword[1].lower() != "queue":
            self._branch(re.sub(r"else\s+", "el", keyword[1].lower()), keyword[2], branches)
        elif branches and not branches[-1].active:
            return
        elif keyword:
            await self._queue(keyword[2], following)
        elif directive := _DIRECTIVE.fullmatch(line):
            await self._direct(*directive.groups(), place=place, depth=depth)
        elif definition := _DEFINITION.fullmatch(self._with_name_expanded(line)):
            name, sign, value = definition.groups()
            self._define(name, _here_text(value, following) if sign == "@=" else value, place)
        else:
            raise Refusal(f'cannot understand "{line[:60]}"; write NAME = VALUE, or queue')

    def _with_name_expanded(self, line: str) -> str:
        name, equals, value = line.partition("=")
        return self.macros.expand(name) + equals + value

    def _define(self, name: str, value: str, place: str) -> None:
        if name[0] in "+-" or name[:3].lower() == "my.":
            spelling = name[1:] if name[0] in "+-" else name[3:]
            if not spelling.isidentifier():
                raise Refusal(f"{name} cannot name an attribute; use letters, digits and _")
            name, value = f"my.{spelling}", "" if name[0] == "-" else value
            self._spellings[name.lower()] = spelling
        if value.startswith(tuple(QUOTES)):
            raise Refusal(f"the value of {name} does not start with a straight quote or a word")
        if found := look_alike(value):
            self.warnings.append(f"{place}: {name} is taken as typed, but has {found}")
        name = name.lower()
        if "$(" in value:
            earlier = self._defined.get(name, "")
            itself = re.compile(rf"(?<!\$)\$\({re.escape(name)}(?::([^()]*))?\)", re.IGNORECASE)
            if len(itself.findall(value)) * len(earlier) > MAX_TEXT:
                raise Refusal(f"{name} grows to over 1 MB; shorten it")
            value = itself.sub(lambda match: earlier or match[1] or "", value).strip()
        self._defined[name], self.places[name] = value, place
        if not place.startswith('"'):
            self.own_names.add(name)

    def _branch(self, keyword: str, condition: str, branches: list[Branch]) -> None:
        if keyword == "if":
            if len(branches) >= MAX_NESTING:
                raise Refusal(f"conditions nest over {MAX_NESTING} deep; flatten them")
            branches.append(Branch(False, settled=bool(branches) and not branches[-1].active))
        elif not branches:
            raise Refusal(f'"{keyword}" has no "if" before it; add one, or remove this line')
        if keyword == "endif":
            branches.pop()
            return
        if keyword == "else" and condition and not condition.startswith("#"):
            raise Refusal('"else" takes no condition; write "elif"')
        branch = branches[-1]
        branch.active = not branch.settled and (keyword == "else" or self._is_true(condition))
        branch.settled |= branch.active

    def _is_true(self, condition: str) -> bool:
        written = condition.lstrip("! \t")
        negated = condition[: len(condition) - len(written)].count("!") % 2 == 1
        text = self.macros.expand(written).strip()
        word, *rest = text.lower().split(None, 1) or [""]
        if word == "defined":
            name = rest[0] if rest else ""
            return bool(self.macros.value(name) if NAME.fullmatch(name) else name) != negated
        if version := _VERSION.fullmatch(text):
            wanted = tuple(map(int, version[2].split(".")))
            return bool(_COMPARE[version[1]](LANGUAGE_VERSION[: len(wanted)], wanted)) != negated
        value = TRUTHS.get(text.lower(), self.macros.evaluate(text) if text else False)
        if not isinstance(value, int | float):
            raise Refusal(f'"{text}" is not true or false; write "if defined NAME" or a comparison')
        return bool(value) != negated

    async def _direct(self, verb: str, manner: str, text: str, *, place: str, depth: int) -> None:
        verb, text, manners = verb.lower(), self.macros.expand(text).strip(), manner.lower().split()
        if verb == "error":
            raise Refusal(text)
        if verb == "warning":
            self.warnings.append(f"{place}: {text}")
            return
        if verb == "use" or set(manners) - {"ifexist", "command"}:
            raise Refusal(f'"{verb}{manner.rstrip()}" is not supported; write its lines out')
        self._includes += 1
        if depth >= MAX_NESTING or self._includes > MAX_INCLUDES:
            raise Refusal(f"over {MAX_INCLUDES} includes, or {MAX_NESTING} deep; look for a loop")
        if "ifexist" in manners and await self._files.mode(os.fsencode(text)) is None:
            return
        source = text + " |" if "command" in manners else text
        await self._read_lines(
            await queue_statement.read_lines(source, self._files), text, depth + 1
        )

    async def _queue(self, text: str, following: Iterator[str]) -> None:
        self._statements += 1
        if self._statements == 1:
            await self._read_lines(self._context.after, "")
        statement = await queue_statement.read(text, following, self.macros, self._files)
        batch = ProcGroup(self._procs, dict(self._defined), *statement)
        self._procs += statement.steps * len(statement.items)
        self._kept += sum(len(name) + len(value) for name, value in self._defined.items())
        if self._procs > MAX_PROCS:
            raise Refusal(f"a cluster has at most {MAX_PROCS:,} jobs; submit them in parts")
        if self._kept > MAX_KEPT:
            raise Refusal(
                f"the queue statements repeat over {MAX_KEPT >> 20} MB of definitions; "
                'use one "queue NAME from FILE"'
            )
        if batch.procs:
            self._batches.append(batch)

    def _asked(self) -> dict[str, str]:
        """The variables that $ENV() names; if it takes a name from a macro, any that is spelt."""
        texts = {text for batch in self._batches for text in batch.macros.values()}
        everything = "\n".join([*texts, *(i for batch in self._batches for _, i in batch.items)])
        indirect = re.search(r"\$ENV\(\w*\$", everything)
        names = set(re.findall(r"\w+" if indirect else r"\$ENV\(\s*(\w+)", everything))
        return {name: self._environment[name] for name in names & self._environment.keys()}


def _continued(first: str, following: Iterator[str]) -> str:
    """A whole logical line; empty for a comment."""
    parts = [first.strip()]
    if parts[0].startswith("#"):
        return ""
    while parts[-1].endswith("\\"):
        parts[-1] = parts[-1][:-1]
        parts.append(next((text for text in map(str.strip, following) if text[:1] != "#"), ""))
    return "".join(parts).strip()


def _here_text(tag: str, following: Iterator[str]) -> str:
    lines: list[str] = []
    for line in following:
        if line.strip() == f"@{tag}":
            return "\n".join(lines)
        lines.append(line)
    raise Refusal(f"the value is not closed; end it with a line @{tag}")


def _predefined(context: Context) -> dict[str, str]:
    now = time.time()
    today = time.localtime(now)
    return {
        "submit_file": context.source,
        "submit_time": str(int(now)),
        "year": str(today.tm_year),
        "month": f"{today.tm_mon:02}",
        "day": f"{today.tm_mday:02}",
        "arch": os.uname().machine.upper(),
        "opsys": "LINUX",
        "islinux": "true",
        "iswindows": "false",
    }
