"""Stay and move rules as people write them: `stay PATTERN` or `move PATTERN`, one a line."""

import codecs
import re

from nodeagent.protocol.attempt import Rule

SYSTEM = "system:"  # Confines a name to the system's own directories of programs.
MAX_BYTES = 256 << 10
MAX_PATTERN = 1024
MAX_ALTERNATIVES = 256
MAX_PATTERNS = 10_000

_VERBS = {"stay": False, "move": True}
_COMMENT = re.compile(r"(^|\s)#.*")
_BRACES = re.compile(r"\{([^{}]*)\}")
_MISTAKES = (
    (r"[\x00-\x1f\x7f\ud800-\udfff]", "has a character that is not text; write ? in its place"),
    (r"\[.+\]", "has a [set], which patterns lack; write {a,b} or ?"),
    (r"[{}]", "has a brace without its partner; close it, or write ? in its place"),
    (r"(^|/)\.\.(/|$)", "has .. in it; write the full path"),
    (r"^\$|/\$", "has a variable, which is not expanded; write the path, or ~/ for your home"),
    (r"^~(?!/)", "starts with ~ but not with ~/; write the full path"),
    (r"/$", "names a directory; add * for the programs in it"),
    (rf"^{SYSTEM}.*/", f"has a path after {SYSTEM}; write only a name there"),
    (rf"^({SYSTEM})?$", "names no program; write a name or a path"),
    (r"^[^/]*\s[^/]*$", "is more than one name; give each its own rule, or write {a,b}"),
)


class RuleError(Exception):
    """One line with the place, the cause and the cure."""


def parse_rules(content: bytes, source: str) -> tuple[Rule, ...]:
    if len(content) > MAX_BYTES:
        raise RuleError(f"{source}: larger than {MAX_BYTES >> 10} kB; use * to shorten it")
    rules = []
    patterns = 0
    for number, line in enumerate(re.split(r"\r\n|\r|\n", _decode(content, source)), 1):
        if not (words := _COMMENT.sub("", line).split(maxsplit=1)):
            continue
        place = f"{source}:{number}"
        moves = _VERBS.get(words[0].lower())
        if moves is None or len(words) == 1:
            raise RuleError(
                f"{place}: {line.strip()[:60]!r} is not a rule; write stay PATTERN or move PATTERN"
            )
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


def alternatives(pattern: str) -> list[str]:
    """Expands {a,b}, giving up once there are more than MAX_ALTERNATIVES."""
    first, *pieces = _BRACES.split(pattern)
    expanded = [first]
    for choices, tail in zip(pieces[::2], pieces[1::2], strict=True):
        expanded = [head + each.strip() + tail for head in expanded for each in choices.split(",")]
        if len(expanded) > MAX_ALTERNATIVES:
            break
    return expanded


def _decode(content: bytes, source: str) -> str:
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return content.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise RuleError(f"{source}:{line}: not UTF-8 text; save the file as UTF-8") from None


def _unquote(pattern: str) -> str:
    quoted = len(pattern) > 1 and pattern[0] == pattern[-1] and pattern[0] in "'\""
    return pattern[1:-1] if quoted else pattern
