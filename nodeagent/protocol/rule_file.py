"""Rules as people write them, one a line: `stay PATTERN`, `move`, `need` or `retry`."""

import re

from nodeagent.protocol.attempt import Need, Rule
from nodeagent.protocol.text import (
    INVISIBLES,
    QUOTES,
    SPACES,
    NotText,
    decode,
    with_look_alike,
)

SYSTEM = "system:"  # Confines a name to the system's own directories of programs.
MAX_BYTES = 256 << 10
MAX_PATTERN = 1024
MAX_ALTERNATIVES = 256
MAX_PATTERNS = 10_000
DEFAULT_RETRIES, MAX_RETRIES = 3, 100

_VERBS = {"stay": False, "move": True, "need": True, "retry": True}
_TIMES = re.compile(r"(?:^|\s+)times=(\S*)$", re.I)
_AMOUNT = re.compile(r"(?:^|\s+)([^\s=/]+)=(\S*)$")
_SIZE = re.compile(r"([0-9]{1,15}(?:\.[0-9]{1,9})?)([KMGTP])(?:i?B)?", re.I)
_MOST = {"cpus": 10**5, "gpus": 4096}
_NEED_FORM = "write PATTERN mem=30G cpus=8 gpus=1, or some of those"
_COMMENT = re.compile(r"(^|\s)#.*")
_BRACES = re.compile(r"\{([^{}]*)\}")
_MISTAKES = (
    (r"[\x00-\x1f\x7f]", "has a character that is not text; write ? in its place"),
    (r"[\ud800-\udfff]", "is not UTF-8; save it so, or write ? for each such byte"),
    (rf"[{INVISIBLES}]", "has an invisible character; delete it"),
    (rf"^[{QUOTES}]|[{QUOTES}]$", "has a curly quote at its edge; use straight quotes, or none"),
    (r"""^["']|["']$""", "has a lone quote at its edge; remove it, or add its partner"),
    (r"\[.+\]", "has a [set], which patterns lack; write {a,b} or ?"),
    (r"[{}]", "has a brace without its partner; close it, or write ? in its place"),
    (r"(^|/)\.\.(/|$)", "has .. in it; write the full path"),
    (r"^\$|/\$", "has a variable, which is not expanded; write the path, or ~/ for your home"),
    (r"^~(?!/)", "starts with ~ but not with ~/; write the full path"),
    (r"/$", "names a directory; add * for the programs in it"),
    (rf"^{SYSTEM}.*/", f"has a path after {SYSTEM}; write only a name there"),
    (rf"^({SYSTEM})?$", "names no program; write a name or a path"),
    (
        r"[,;|]([^/]*$|\s*[/~]|\s*\./)",
        "is a list, with a comma or the like; give each name its own rule, or write {a,b}",
    ),
    (rf"^[^/]*[{SPACES}][^/]*$", "has a no-break or typeset space; give each name its own rule"),
    (r"^[^/]*\s[^/]*$|\s[~.]?/", "is more than one name; give each its own rule, or write {a,b}"),
)


class RuleError(Exception):
    """One line with the place, the cause and the cure."""


def parse_rules(content: bytes, source: str) -> tuple[Rule, ...]:
    if len(content) > MAX_BYTES:
        raise RuleError(f"{source}: larger than {MAX_BYTES >> 10} kB; use * to shorten it")
    try:
        text = decode(content)
    except NotText as error:
        raise RuleError(f"{source}: {error}") from None
    rules = []
    patterns = 0
    for number, line in enumerate(text.split("\n"), 1):
        if not (words := _COMMENT.sub("", line).split(maxsplit=1)):
            continue
        place = f"{source}:{number}"
        moves = _VERBS.get(words[0].lower())
        if moves is None or len(words) == 1:
            cause = f"{line.strip()[:60]!r} is not a rule; write stay PATTERN or move PATTERN"
            cause += ", or need PATTERN mem=SIZE, or retry PATTERN"
            raise RuleError(with_look_alike(f"{place}: {cause}", line))
        if words[0].lower() == "need":
            rules.append(make_need_rule(words[1], place))
        elif words[0].lower() == "retry":
            rules.append(_retry_rule(words[1].strip(), place))
        else:
            rules.append(make_rule(_unquote(words[1].strip()), moves, place))
        patterns += len(alternatives(rules[-1].pattern))
        if patterns > MAX_PATTERNS:
            raise RuleError(f"{place}: more than {MAX_PATTERNS} patterns; use * to join some")
    return tuple(rules)


def make_rule(pattern: str, moves: bool, source: str) -> Rule:
    """Checks one pattern, from a file or from --stay or --move."""
    if len(pattern) > MAX_PATTERN:
        raise RuleError(f"{source}: a pattern has at most {MAX_PATTERN} characters; shorten it")
    expanded = alternatives(pattern)
    if len(expanded) > MAX_ALTERNATIVES:
        raise RuleError(f"{source}: braces give over {MAX_ALTERNATIVES} patterns; use * instead")
    for mistake, cure in _MISTAKES:
        if any(re.search(mistake, each) for each in expanded):
            raise RuleError(f"{source}: the pattern {pattern[:60]!r} {cure}")
    return Rule(pattern, moves, source)


def make_need_rule(text: str, source: str) -> Rule:
    """From what follows the word `need`, or from --need."""
    amounts: dict[str, int] = {}
    pattern = text.strip()[: 2 * MAX_PATTERN]
    while found := _AMOUNT.search(pattern):
        name, pattern = found[1].lower(), pattern[: found.start()]
        if name in amounts:
            raise RuleError(f"{source}: {name} is given twice; keep one")
        amounts[name] = _amount(name, found[2], source)
    if not amounts or not pattern:
        lack = "names no program" if amounts else "does not end with an amount"
        raise RuleError(
            with_look_alike(f"{source}: {text.strip()[:60]!r} {lack}; {_NEED_FORM}", text)
        )
    need = Need(amounts.get("cpus", 1), amounts.get("mem", 0), amounts.get("gpus", 0))
    return Rule(make_rule(_unquote(pattern), True, source).pattern, True, source, need)


def _retry_rule(text: str, source: str) -> Rule:
    found = _TIMES.search(text[: 2 * MAX_PATTERN])
    times, pattern = (found[1], text[: found.start()]) if found else (str(DEFAULT_RETRIES), text)
    if not (re.fullmatch(r"[0-9]{1,3}", times) and int(times) <= MAX_RETRIES):
        cure = f"write a whole number from 0 to {MAX_RETRIES}"
        raise RuleError(f"{source}: times={times[:60]!r} is not a count; {cure}")
    if re.fullmatch(r"\S+\s+[0-9]+", pattern):
        raise RuleError(f"{source}: a count needs its name; write retry PATTERN times=N")
    checked = make_rule(_unquote(pattern), True, source)
    return Rule(checked.pattern, True, source, retries=int(times))


def parse_size(text: str, source: str) -> int:
    """A bare number is refused: other tools take it for bytes, kilobytes or megabytes."""
    found = _SIZE.fullmatch(text)
    size = int(float(found[1]) * 1024 ** (1 + "KMGTP".index(found[2].upper()))) if found else 0
    if not 0 < size < 2**62:
        raise RuleError(f"{source}: {text[:60]!r} is not a size; write one such as 500M or 30G")
    return size


def _amount(name: str, text: str, source: str) -> int:
    if name == "mem":
        return parse_size(text, source)
    if name not in _MOST:
        raise RuleError(f"{source}: a program cannot need {name[:60]!r}; {_NEED_FORM}")
    least = int(name == "cpus")
    if not (re.fullmatch(r"[0-9]{1,9}", text) and least <= int(text) <= _MOST[name]):
        cure = f"write a whole number from {least} to {_MOST[name]}"
        raise RuleError(f"{source}: {name}={text[:60]!r} is not a count; {cure}")
    return int(text)


def alternatives(pattern: str) -> list[str]:
    """Expands {a,b}, giving up once there are more than MAX_ALTERNATIVES."""
    first, *pieces = _BRACES.split(pattern)
    expanded = [first]
    for choices, tail in zip(pieces[::2], pieces[1::2], strict=True):
        expanded = [head + each.strip() + tail for head in expanded for each in choices.split(",")]
        if len(expanded) > MAX_ALTERNATIVES:
            break
    return expanded


def _unquote(pattern: str) -> str:
    quoted = len(pattern) > 1 and pattern[0] == pattern[-1] and pattern[0] in "'\""
    return pattern[1:-1] if quoted else pattern
