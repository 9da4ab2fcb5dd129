"""An admin's command line: a prolog, an epilog, or a parallel environment's start or stop."""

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
    "job_name": "",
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

_CHOSEN_BY_THE_OWNER = re.compile(r"job_name|\w+_path")
_VARIABLE = re.compile(r"\$(\$|\w*)")
_USER = re.compile(r"([^\s/@$]+)@")
_SHELL = re.compile(r"(.*/)?(ba|da|k|z|c|tc)?sh")
_CODE_FOLLOWS = re.compile(r"-[a-z]*c[a-z]*")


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
        return cls(prefix[1] if prefix else "", words)

    def expand(self, values: Mapping[str, str]) -> list[str]:
        """The argv, with a word for each word.

        In the code of `sh -c`, what the job's owner chose is left for the shell to read from its
        environment, so that a job's name never runs as a command.
        """
        known = {**VARIABLES, **values, "$": "$"}
        exported: dict[str, str] = {}

        def in_code(variable: re.Match[str]) -> str:
            if not _CHOSEN_BY_THE_OWNER.fullmatch(variable[1]):
                return known[variable[1]]
            exported[variable[1]] = known[variable[1]]
            return variable[0]

        code = self._code_position()
        argv = [
            _VARIABLE.sub(in_code if at == code else lambda variable: known[variable[1]], word)
            for at, word in enumerate(self.words)
        ]
        if exported:
            return ["/usr/bin/env", *(f"{name}={text}" for name, text in exported.items()), *argv]
        return argv

    def _code_position(self) -> int | None:
        in_shell = False
        for at, word in enumerate(self.words):
            if in_shell and _CODE_FOLLOWS.fullmatch(word):
                return at + 1
            in_shell = in_shell or bool(_SHELL.fullmatch(word))
        return None
