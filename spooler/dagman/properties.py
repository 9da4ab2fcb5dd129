"""The statements that give a node a property: its scripts, variables, retries and the rest."""

import re
from collections.abc import Callable

from spooler.dagman.graph import DagNode, Script, Variable, When
from spooler.dagman.statements import DagStatement

Change = Callable[[DagNode], None]
Property = tuple[str, Change]  # The name of a node, and what to do to it.

FORMS = {
    "JOB": "JOB NAME FILE [DIR FOLDER] [NOOP] [DONE]",
    "NODE": "NODE NAME FILE [DIR FOLDER] [NOOP] [DONE]",
    "FINAL": "FINAL NAME FILE [DIR FOLDER] [NOOP]",
    "SUBDAG": "SUBDAG EXTERNAL NAME FILE [DIR FOLDER] [NOOP] [DONE]",
    "SPLICE": "SPLICE NAME FILE [DIR FOLDER]",
    "INCLUDE": "INCLUDE FILE",
    "SUBMIT-DESCRIPTION": "SUBMIT-DESCRIPTION NAME {",
    "PARENT": "PARENT NODE... CHILD NODE...",
    "SCRIPT": "SCRIPT [DEFER STATUS SECONDS] [DEBUG FILE ALL] PRE|POST|HOLD NODE PROGRAM [WORD...]",
    "PRE_SKIP": "PRE_SKIP NODE STATUS",
    "VARS": 'VARS NODE [PREPEND|APPEND] NAME="VALUE"..., with straight quotes',
    "RETRY": "RETRY NODE COUNT [UNLESS-EXIT STATUS]",
    "ABORT-DAG-ON": "ABORT-DAG-ON NODE STATUS [RETURN STATUS]",
    "PRIORITY": "PRIORITY NODE NUMBER",
    "CATEGORY": "CATEGORY NODE NAME",
    "MAXJOBS": "MAXJOBS CATEGORY COUNT",
    "DONE": "DONE NODE",
    "CONFIG": "CONFIG FILE",
    "DOT": "DOT FILE [UPDATE|DONT-UPDATE] [OVERWRITE]",
    "NODE_STATUS_FILE": "NODE_STATUS_FILE FILE [SECONDS] [ALWAYS-UPDATE]",
    "SET_JOB_ATTR": "SET_JOB_ATTR NAME = VALUE",
    "ENV": "ENV GET NAME..., or ENV SET NAME=VALUE;...",
}
_ASSIGNMENT = re.compile(r'\s*(\+?[\w.]++)\s*=\s*"((?:[^"\\]++|\\.)*+)"')
_ESCAPE = re.compile(r'\\(["\\])')


def malformed(statement: DagStatement) -> Exception:
    if any(word.startswith("#") for word in statement.words):
        return statement.place.refusal("a comment cannot follow a statement; give it its own line")
    form = FORMS[statement.keyword]
    return statement.place.refusal(f'"{statement.text[:60]}" is malformed; write {form}')


def exactly(statement: DagStatement, count: int) -> list[str]:
    if len(statement.words) != count:
        raise malformed(statement)
    return statement.words


def _setting(**values: object) -> Change:
    def change(node: DagNode) -> None:
        for field, value in values.items():
            setattr(node, field, value)

    return change


def _script(statement: DagStatement) -> Property:
    words, status, seconds, file, streams = statement.words, None, 0, "", ""
    while len(words) > 3 and words[0].upper() in ("DEFER", "DEBUG"):
        option, first, second, *words = words
        if option.upper() == "DEFER":
            status, seconds = statement.integer(first), statement.integer(second, 0)
        else:
            file, streams = first, second.upper()
    known = streams in ("", "STDOUT", "STDERR", "ALL")
    if len(words) < 3 or words[0].upper() not in When.__members__ or not known:
        raise malformed(statement)
    script = {When(words[0].upper()): Script(tuple(words[2:]), status, seconds, file, streams)}
    return words[1], lambda node: node.scripts.update(script)


def _variables(statement: DagStatement) -> Property:
    if len(statement.words) < 2:
        raise malformed(statement)
    appended = {"APPEND": True, "PREPEND": False}.get(statement.words[1].upper())
    if statement.words[2:3] and statement.words[2].startswith("="):
        appended = None
    text, position = statement.after(1 if appended is None else 2), 0
    variables: dict[str, Variable] = {}
    while position < len(text) or not variables:
        if not (match := _ASSIGNMENT.match(text, position)):
            raise malformed(statement)
        name, value = match.groups()
        if name.lower().startswith("queue"):
            raise statement.place.refusal(f'"{name}" would be read as a queue statement; rename it')
        variables[name] = Variable(_ESCAPE.sub(r"\1", value) if "\\" in value else value, appended)
        position = match.end()

    def change(node: DagNode) -> None:
        for name, variable in variables.items():  # The last to be given is the last to be read.
            node.variables.pop(name, None)
            node.variables[name] = variable

    return statement.words[0], change


def _with_option(statement: DagStatement, option: str) -> tuple[str, str, str | None]:
    match statement.words:
        case [node, first]:
            return node, first, None
        case [node, first, word, second] if word.upper() == option:
            return node, first, second
    raise malformed(statement)


def _retry(statement: DagStatement) -> Property:
    node, count, status = _with_option(statement, "UNLESS-EXIT")
    unless = None if status is None else statement.integer(status)
    return node, _setting(retries=statement.integer(count, 0), unless_exit=unless)


def _abort(statement: DagStatement) -> Property:
    node, status, given = _with_option(statement, "RETURN")
    returned = None if given is None else statement.integer(given, 0, 255)
    return node, _setting(abort_on=statement.integer(status), abort_return=returned)


def _pre_skip(statement: DagStatement) -> Property:
    node, status = exactly(statement, 2)
    return node, _setting(pre_skip=statement.integer(status, 1, 255))


def _priority(statement: DagStatement) -> Property:
    node, number = exactly(statement, 2)
    return node, _setting(priority=statement.integer(number))


def _done(statement: DagStatement) -> Property:
    return exactly(statement, 1)[0], _setting(done=True)


def category(statement: DagStatement, scoped: Callable[[str], str]) -> Property:
    node, name = exactly(statement, 2)
    return node, _setting(category=scoped(name))


PROPERTIES: dict[str, Callable[[DagStatement], Property]] = {
    "SCRIPT": _script,
    "VARS": _variables,
    "RETRY": _retry,
    "ABORT-DAG-ON": _abort,
    "PRE_SKIP": _pre_skip,
    "PRIORITY": _priority,
    "DONE": _done,
}
