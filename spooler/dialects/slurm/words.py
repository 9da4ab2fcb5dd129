"""Reads options from a command line, from #SBATCH lines and from variables."""

import os
import shlex
from collections.abc import Iterable, Mapping, Sequence

from spooler.dialects import directives as shared
from spooler.dialects.call import Call
from spooler.dialects.options import BadOption, Given, Mistake, Option, parse, usage
from spooler.dialects.slurm.errors import BAD_USAGE, Answered, SlurmError
from spooler.model.refusal import Refusal

VERSION = "22.05.8"  # The release whose formats these commands print.
CLUSTER = "bpspool"
PREFIX = "#SBATCH"
COMMON = (
    Option("help", "", "show this text"),
    Option("usage", "", "the same", same_as="help"),
    Option("version", "", "show which Slurm it answers as", letter="V"),
    Option("verbose", "", "accepted; there is no more to say", letter="v"),
    Option("clusters", "NAME", f"{CLUSTER} or all: there is one cluster", letter="M"),
    Option("cluster", "NAME", "the same", same_as="clusters"),
)
_LONG = {
    Mistake.UNKNOWN: "unrecognized option '{}'",
    Mistake.AMBIGUOUS: "option '{}' is ambiguous",
    Mistake.NO_VALUE: "option '{}' requires an argument",
    Mistake.UNWANTED_VALUE: "option '{}' doesn't allow an argument",
}
_SHORT = {
    Mistake.UNKNOWN: "invalid option -- '{}'",
    Mistake.NO_VALUE: "option requires an argument -- '{}'",
}


def refused(cure: str, names: str) -> list[Option]:
    """Rows for words such as "reboot" or "S,core-spec"."""
    pairs = (word.rpartition(",") for word in names.split())
    return [Option(name, "", cure, letter=letter, refused=True) for letter, _, name in pairs]


def command_line(
    call: Call, synopsis: str, table: Sequence[Option], *, anywhere: bool = True
) -> tuple[list[Given], list[str]]:
    """Gives the options and the operands. It answers --help and --version itself."""
    status = 1 if anywhere else BAD_USAGE
    given, operands = _parse(call, call.arguments, table, anywhere, status)
    names = {option.name for option in given}
    if "help" in names:
        call.out(usage(f"{call.command} {synopsis}", table))
        raise Answered
    if "version" in names:
        call.out(f"slurm {VERSION}\n")
        raise Answered
    return given, operands


def query_options(
    call: Call, synopsis: str, table: Sequence[Option], variables: Mapping[str, str] = {}
) -> tuple[dict[str, str], list[str]]:
    """For a command that submits nothing. The values of an option that takes a list add up."""
    given, operands = command_line(call, synopsis, table)
    lists = {option.name for option in table if option.values.endswith("LIST")}
    chosen: dict[str, str] = {}
    for name, value, _ in given:
        chosen[name] = f"{chosen[name]},{value}" if name in lists and name in chosen else value
    if "format" in chosen or "Format" in chosen:
        variables = {name: key for name, key in variables.items() if key.lower() != "format"}
    chosen = {each.name: each.value for each in from_variables(call, variables)} | chosen
    return chosen, operands


def from_variables(call: Call, names: Mapping[str, str]) -> list[Given]:
    """`names` has the option that each variable stands for."""
    found = ((name, call.environment.get(name.encode())) for name in names)
    return [Given(names[name], os.fsdecode(value), f"${name}: ") for name, value in found if value]


def refuse_variables(call: Call, prefix: str, table: Sequence[Option]) -> None:
    """An option that is refused is refused as a variable too."""
    for option in table:
        if option.refused:
            name = prefix + option.name.upper().replace("-", "_")
            if call.environment.get(name.encode()):
                raise SlurmError(f"${name} is not supported; unset it", status=BAD_USAGE)


def directives(
    call: Call, script: bytes, source: str, table: Sequence[Option], hints: list[str]
) -> list[Given]:
    given = []
    for directive in shared.scan(script, PREFIX):
        place = f"{source}:{directive.line}: "
        if directive.late or directive.indented:
            where = "follows the first command" if directive.late else "is indented"
            hints += [f"{place}this line {where}, so Slurm ignores it"] * directive.has_option
            continue
        if cause := shared.ambiguity(shared.without_remark(directive.text)):
            raise SlurmError(place + cause, status=BAD_USAGE)
        try:
            words = shlex.split(directive.text, comments=True)
        except ValueError:
            cause = "a quote is never closed, or a backslash ends the line; correct it"
            raise SlurmError(place + cause, status=BAD_USAGE) from None
        options, rest = _parse(call, words, table, False, BAD_USAGE, place)
        if rest:
            cure = "an option starts with a dash, a remark with #, and a space needs quotes"
            if rest[0].lower() in ("hetjob", "packjob"):
                cure = "heterogeneous jobs are not supported; submit the parts as separate jobs"
            found = f"Invalid directive found in batch script: {rest[0]}"
            raise SlurmError(found, cure=place + cure, status=BAD_USAGE)
        given += [option._replace(place=place) for option in options]
    return given


def items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def _parse(
    call: Call,
    words: Sequence[str],
    table: Sequence[Option],
    anywhere: bool,
    status: int,
    place: str = "",
) -> tuple[list[Given], list[str]]:
    try:
        given, operands = parse(words, table, anywhere=anywhere, cure="")
        _check_clusters(given)
    except BadOption as error:
        long = error.spelling.startswith("--")
        wording = (_LONG if long else _SHORT)[error.mistake]
        lines = (
            f"{call.command}: {wording.format(error.spelling if long else error.spelling[1:])}",
            f'Try "{call.command} --help" for more information',
        )
        cure = place and f"{place}the option is on this line"
        raise SlurmError(*lines, cure=cure, status=status, bare=True) from None
    except Refusal as refusal:
        raise SlurmError(f"{place}{refusal}", status=status) from None
    return given, operands


def _check_clusters(given: Iterable[Given]) -> None:
    for name, value, _ in given:
        if name == "clusters" and {CLUSTER, "all"}.isdisjoint(items(value)):
            raise Refusal(f"--clusters={value}: the only cluster here is {CLUSTER}; leave it out")
