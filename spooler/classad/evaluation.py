"""Evaluates an expression, by compiling its tree to closures."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from spooler.classad.ad import Ad, Expression, Value, parse
from spooler.classad.budget import MAX_DEPTH, Budget, Exhausted, weigh
from spooler.classad.functions import FUNCTIONS, as_text, write_value
from spooler.classad.operators import BINARY, UNARY, truth
from spooler.classad.syntax_tree import Form, SyntaxTree
from spooler.classad.tokens import ClassAdError
from spooler.classad.values import ERROR, UNDEFINED, Special

Code: TypeAlias = "Callable[[Ad, Ad, Evaluation], Any]"

OWN_SCOPES = ("my", "self")
OTHER_SCOPES = ("target", "other")
_SHORT_STRING = 256  # Reading one no longer than this is not worth charging for.
_NO_AD = Ad()


class Evaluation(Budget):
    """One call of `evaluate`. It computes each attribute once, which also cuts every cycle."""

    depth = 0

    def __init__(self, now: float) -> None:
        self.now = now
        self.known: dict[tuple[int, str], tuple[Ad, Any]] = {}

    def run(self, expression: Expression, my: Ad, target: Ad) -> Any:
        self.spend(expression.size)
        self.depth += expression.tree.depth + 1
        if self.depth > MAX_DEPTH:
            raise Exhausted
        value = (expression.code or _compile_once(expression))(my, target, self)
        self.depth -= expression.tree.depth + 1
        return value

    def read(self, name: str, my: Ad, target: Ad) -> Any:
        value = my.attributes.get(name, UNDEFINED)
        if type(value) is Expression:
            key = id(my), name
            if key not in self.known:
                self.known[key] = my, UNDEFINED  # Holding the ad keeps its id from being reused.
                self.known[key] = my, self.run(value, my, target)
            value = self.known[key][1]
        if type(value) is str and len(value) > _SHORT_STRING:
            self.spend(len(value) // _SHORT_STRING)
        return value

    def select(self, holder: Any, name: str, my: Ad, target: Ad) -> Any:
        if type(holder) is Ad:
            other = my.outermost() if holder.outermost() is target else target
            return self.read(name, holder, other)
        if type(holder) is tuple:
            items = tuple(self.select(item, name, my, target) for item in holder)
            self.spend(weigh(items))
            return items
        return UNDEFINED if holder is UNDEFINED else ERROR


def evaluate(expression: Expression, my: Ad, target: Ad | None = None, now: float = 0) -> Value:
    try:
        code = expression.code or _compile_once(expression)
        value: Value = code(my, _NO_AD if target is None else target, Evaluation(now))
    except (Exhausted, RecursionError):  # Values can nest deeper than any one expression.
        return ERROR
    return value


def holds(expression: Expression, my: Ad, target: Ad | None = None, now: float = 0) -> bool:
    """Whether a Requirements expression is met: it is true, or a number other than zero."""
    return truth(evaluate(expression, my, target, now)) is True


def _compile_once(expression: Expression) -> Code:
    expression.code = _compile(expression.tree)
    return expression.code


def _compile(tree: SyntaxTree) -> Code:
    return _COMPILERS[tree.form](tree)


def _constant(value: Value) -> Code:
    return lambda my, target, run: value


def _name(tree: SyntaxTree) -> Code:
    name = tree.names[0].lower()
    if name in OWN_SCOPES:
        return lambda my, target, run: my if name == "self" else my.outermost()
    if name in OTHER_SCOPES:
        return lambda my, target, run: target

    def look_up(my: Ad, target: Ad, run: Evaluation) -> Any:
        while name not in my.attributes:
            if my.enclosing is not None:
                my = my.enclosing
            elif name in target.attributes:
                return run.read(name, target, my)
            else:
                return int(run.now) if name == "currenttime" else UNDEFINED
        return run.read(name, my, target)

    return look_up


def _select(tree: SyntaxTree) -> Code:
    name, holder = tree.names[0].lower(), _compile(tree.parts[0])
    scope = tree.parts[0].names[0].lower() if tree.parts[0].form == "name" else ""
    if scope in OTHER_SCOPES:
        return lambda my, target, run: run.read(name, target, my.outermost())
    if scope == "my":
        return lambda my, target, run: run.read(name, my.outermost(), target)
    return lambda my, target, run: run.select(holder(my, target, run), name, my, target)


def _index(tree: SyntaxTree) -> Code:
    whole, part = map(_compile, tree.parts)

    def index(my: Ad, target: Ad, run: Evaluation) -> Any:
        holder, key = whole(my, target, run), part(my, target, run)
        if type(holder) is Ad and type(key) is str:
            return run.select(holder, key.lower(), my, target)
        if type(holder) is tuple and type(key) is int and 0 <= key < len(holder):
            run.spend(weigh(holder[key]))
            return holder[key]
        kinds = [value for value in (holder, key) if type(value) is Special]
        return UNDEFINED if kinds and ERROR not in kinds else ERROR

    return index


def _unary(tree: SyntaxTree) -> Code:
    apply, operand = UNARY[tree.names[0]], _compile(tree.parts[0])
    return lambda my, target, run: apply(operand(my, target, run))


def _chain(tree: SyntaxTree) -> Code:
    operands = list(map(_compile, tree.parts))
    if tree.names[0] in ("&&", "||"):
        return _logic(operands, deciding=tree.names[0] == "||")
    first, second = operands[:2]
    if tree.names[0] == "?:":
        return lambda my, target, run: (
            second(my, target, run) if (value := first(my, target, run)) is UNDEFINED else value
        )
    if len(operands) == 2:
        apply = BINARY[tree.names[0]]
        return lambda my, target, run: apply(first(my, target, run), second(my, target, run))
    links = list(zip(map(BINARY.__getitem__, tree.names), operands[1:], strict=True))

    def fold(my: Ad, target: Ad, run: Evaluation) -> Any:
        value = first(my, target, run)
        for apply, operand in links:
            value = apply(value, operand(my, target, run))
        return value

    return fold


def _logic(operands: list[Code], deciding: bool) -> Code:
    neutral = not deciding

    def decide(my: Ad, target: Ad, run: Evaluation) -> Any:
        result: Any = neutral
        for operand in operands:
            value = operand(my, target, run)
            if value is not neutral:
                value = truth(value)
                if value is deciding or value is ERROR:
                    return value
                if value is UNDEFINED:
                    result = value
        return result

    return decide


def _choice(tree: SyntaxTree) -> Code:
    condition, chosen, otherwise = map(_compile, tree.parts)

    def choose(my: Ad, target: Ad, run: Evaluation) -> Any:
        verdict = truth(condition(my, target, run))
        if type(verdict) is Special:
            return verdict
        return (chosen if verdict else otherwise)(my, target, run)

    return choose


def _list(tree: SyntaxTree) -> Code:
    if all(part.form == "literal" for part in tree.parts):
        return _constant(tuple(part.value for part in tree.parts))
    items = list(map(_compile, tree.parts))

    def build(my: Ad, target: Ad, run: Evaluation) -> Any:
        values = []
        for item in items:
            values.append(item(my, target, run))
            run.spend(weigh(values[-1]))
        return tuple(values)

    return build


def _record(tree: SyntaxTree) -> Code:
    attributes = dict(zip(tree.names, map(Expression, tree.parts), strict=True))
    return lambda my, target, run: Ad(attributes, enclosing=my)


def _call(tree: SyntaxTree) -> Code:
    name = tree.names[0].lower()
    if compiler := _LAZY_FUNCTIONS.get((name, len(tree.parts))):
        return compiler(tree)
    function = FUNCTIONS.get(name)
    if function is None or not function.accepts(len(tree.parts)):
        return _constant(ERROR)
    arguments = list(map(_compile, tree.parts))
    return lambda my, target, run: function.call(run, [part(my, target, run) for part in arguments])


def _eval(tree: SyntaxTree) -> Code:
    source = _compile(tree.parts[0])

    def parse_and_run(my: Ad, target: Ad, run: Evaluation) -> Any:
        value = source(my, target, run)
        if type(value) is Special:
            return ERROR
        text = as_text(run, value)
        run.spend(10 * len(text))
        try:
            return run.run(parse(text), my, target)
        except ClassAdError:
            return ERROR

    return parse_and_run


def _unparse(tree: SyntaxTree) -> Code:
    if tree.parts[0].form != "name":
        return _constant(ERROR)
    name = tree.parts[0].names[0]

    def write(my: Ad, target: Ad, run: Evaluation) -> Any:
        text = write_value(my[name]) if name in my else ""
        run.spend(weigh(text))
        return text

    return write


def _in_each(tree: SyntaxTree) -> Code:
    question, holders = Expression(tree.parts[0]), _compile(tree.parts[1])
    counting = tree.names[0].lower() == "countmatches"

    def ask_each(my: Ad, target: Ad, run: Evaluation) -> Any:
        ads, asked = holders(my, target, run), question
        if ads is UNDEFINED:
            return 0 if counting else UNDEFINED
        if type(ads) is not tuple or any(type(ad) is not Ad for ad in ads):
            return ERROR
        if asked.tree.form == "name" and type(named := my.get(asked.tree.names[0])) is Expression:
            asked = named
        run.spend(sum(map(len, ads)))
        answers = tuple(run.run(asked, Ad(ad, enclosing=my), target) for ad in ads)
        run.spend(weigh(answers))
        return sum(truth(answer) is True for answer in answers) if counting else answers

    return ask_each


def _time(tree: SyntaxTree) -> Code:
    return lambda my, target, run: int(run.now)


def _present_time(tree: SyntaxTree) -> Code:
    return lambda my, target, run: FUNCTIONS["formattime"].call(run, [run.now])


_COMPILERS: dict[Form, Callable[[SyntaxTree], Code]] = {
    "literal": lambda tree: _constant(tree.value),
    "name": _name,
    "group": lambda tree: _compile(tree.parts[0]),
    "unary": _unary,
    "chain": _chain,
    "choice": _choice,
    "call": _call,
    "list": _list,
    "record": _record,
    "select": _select,
    "index": _index,
}
_LAZY_FUNCTIONS: dict[tuple[str, int], Callable[[SyntaxTree], Code]] = {
    ("ifthenelse", 3): _choice,
    ("eval", 1): _eval,
    ("unparse", 1): _unparse,
    ("countmatches", 2): _in_each,
    ("evalineachcontext", 2): _in_each,
    ("time", 0): _time,
    ("formattime", 0): _present_time,
}
