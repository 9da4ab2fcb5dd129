"""An admin's command line: a prolog, an epilog, or a parallel environment's start or stop.

Any word may be read as code or as an option: by a shell, by awk, at the far end of ssh. So what the
job's owner chose goes into the line only if it is plain: mere text to all of them.

A line such as `/site/prolog $job_id $job_name` holds no code that a value could join, and tells its
program no more than the environment does. There a value may also have spaces, quotes and the like.
"""

import re
import shlex
from collections.abc import Mapping

from msgspec import Struct

from spooler.model.refusal import Refusal

_STREAMS = ("stdin", "stdout", "stderr")

# Each variable, with the value that it has where the caller of `expand` gives none.
VARIABLES: dict[str, str] = {
    "host": "",
    "ja_task_id": "0",
    "job_id": "",
    "job_name": "UNDEFINED",
    "job_owner": "",
    "merge_stderr": "0",
    "pe": "",
    "pe_hostfile": "",
    "pe_slots": "1",
    "processors": "UNDEFINED",
    "queue": "",
    "sge_cell": "default",
    "sge_root": "",
    **{f"{stream}_path": "/dev/null" for stream in _STREAMS},
    **{f"fs_{stream}_{part}": "" for stream in _STREAMS for part in ("host", "path", "tmp_path")},
    **{f"fs_{stream}_file_staging": "0" for stream in _STREAMS},
}

# What the job's owner chooses, and the environment variable that holds it exactly.
CHOSEN_BY_THE_OWNER = {
    "job_name": "JOB_NAME",
    **{f"{stream}_path": f"SGE_{stream.upper()}_PATH" for stream in _STREAMS},
}

_PLAIN_NAME = re.compile(r"\w[\w.+-]*")
_PLAIN_PATH = re.compile(r"(?!.*/\.\.(/|$))[\w/][\w/.+@-]*")
_PUNCTUATION = " '\",:=#%@()[]"  # None of it starts, joins or redirects a shell's commands.
_AS_LETTERS = str.maketrans(_PUNCTUATION, "x" * len(_PUNCTUATION))
_VARIABLE = re.compile(r"\$(\$|\w*)")
_USER = re.compile(r"([^\s/@$]+)@")


class UnsafeValue(Refusal):
    """The job is to blame, not the script or the node."""


def is_plain(variable: str, text: str) -> bool:
    """Whether the value of one of CHOSEN_BY_THE_OWNER can be neither code nor an option."""
    return bool((_PLAIN_NAME if variable == "job_name" else _PLAIN_PATH).fullmatch(text))


class ScriptLine(Struct, frozen=True):
    user: str  # Empty for the job's owner.
    words: tuple[str, ...]

    @classmethod
    def parse(cls, line: str) -> "ScriptLine":
        """Quotes group words, and `$$` is a dollar sign. Raises a Refusal."""
        prefix = _USER.match(line)
        lexer = shlex.shlex(line[prefix.end() :] if prefix else line, posix=True)
        lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""
        try:
            words = tuple(lexer)
        except ValueError:
            raise Refusal("a quote is never closed; add its partner") from None
        if not words or not words[0].startswith(("/", "$sge_root")):
            raise Refusal('the path must start with a "/"; write it in full, or NONE for no script')
        for name in _VARIABLE.findall(" ".join(words)):
            if name != "$" and name not in VARIABLES:
                raise Refusal(
                    f'unknown variable "{name}"; use one such as $pe_hostfile or $job_id, '
                    "or $$ for a dollar sign"
                )
        for name in CHOSEN_BY_THE_OWNER.keys() & _VARIABLE.findall(words[0]):
            raise Refusal(f"${name} would let a user choose the program; pass it as an argument")
        return cls(prefix[1] if prefix else "", words)

    @property
    def variables(self) -> set[str]:
        return set(_VARIABLE.findall(" ".join(self.words))) - {"$"}

    def check(self, values: Mapping[str, str]) -> None:
        """Raises UnsafeValue if the line uses a value that it cannot take."""
        for name in _VARIABLE.findall(" ".join(self.words)):
            if name in values and not self._takes(name, values[name]):
                rule = (
                    "a name of letters, digits and _ . + -, with none of . + - first"
                    if name == "job_name"
                    else 'a path of letters, digits and _ . + - @ /, with no ".."'
                )
                raise UnsafeValue(
                    f"${name} is {values[name]!r}, which is not safe on the command line of "
                    f"{self.words[0]}; use {rule}, or have an admin read "
                    f"{CHOSEN_BY_THE_OWNER[name]} from the script's environment"
                )

    def expand(self, values: Mapping[str, str]) -> list[str]:
        """The argv, with a word for each word. A value that it cannot take counts as not given."""
        safe = {name: text for name, text in values.items() if self._takes(name, text)}
        known = {**VARIABLES, **safe, "$": "$"}
        return [_VARIABLE.sub(lambda variable: known[variable[1]], word) for word in self.words]

    def _takes(self, variable: str, text: str) -> bool:
        if variable not in CHOSEN_BY_THE_OWNER:
            return True
        if all(_VARIABLE.fullmatch(word) for word in self.words[1:]):
            text = text[:1] + text[1:].translate(_AS_LETTERS)
        return is_plain(variable, text)
