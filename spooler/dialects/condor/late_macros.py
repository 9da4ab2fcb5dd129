"""Expands $$(NAME), $$(NAME:DEFAULT) and $$([EXPRESSION]) once a job has its node."""

import re

from spooler import classad
from spooler.classad import Ad
from spooler.dialects.condor import printf
from spooler.model.refusal import Refusal

_LATE = re.compile(r"\$\$\((?:\[(.{1,4096}?)\]|([A-Za-z_]\w*)(?::([^()]*))?)\)", re.ASCII)


def expand(text: str, job: Ad, machine: Ad) -> str:
    def replacement(match: re.Match[str]) -> str:
        formula, name, default = match.groups()
        if formula:
            value = classad.evaluate(classad.parse(formula, literal_backslash=True), job, machine)
        elif name.upper() == "DOLLARDOLLAR":
            return "$$"
        else:
            value = classad.evaluate(classad.parse(name), machine, job)
        if value not in (classad.UNDEFINED, classad.ERROR):
            return printf.plain(value)
        if default is None:
            raise Refusal(f"{match[0]} has no value; a node offers {', '.join(machine)}")
        return str(default)

    return _LATE.sub(replacement, text)
