"""Builds the tree of an expression, by precedence climbing.

A parser generator would cost every command more to import and set up than this whole package
does, and could not say what to write in place of a mistake.
"""

from spooler.classad.patterns import unsupported_construct
from spooler.classad.syntax_tree import Form, SyntaxTree
from spooler.classad.tokens import ClassAdError, Token, tokenize
from spooler.classad.values import wrap

MAX_NESTING = 100

_LEVELS = ("||", "&&", "|", "^", "&", "== != =?= =!=", "< <= > >=", "<< >> >>>", "+ -", "* / %")
_PRECEDENCE = {name: level for level, names in enumerate(_LEVELS) for name in names.split()}
_CURES = {"=": "write == to compare", "and": "write &&", "or": "write ||"}
_TAKE_A_REGEXP = {
    *("regexp", "regexps", "replace", "replaceall", "regexpmember", "stringlist_regexpmember")
}


def read_tree(text: str, literal_backslash: bool) -> SyntaxTree:
    parser = _Parser(list(tokenize(text, literal_backslash)))
    tree = parser.expression()
    parser.expect("end", "an operator")
    return tree


class _Parser:
    def __init__(self, tokens: list[Token]) -> None:
        self.ahead = tokens[::-1]
        self.nesting = 0

    @property
    def next(self) -> Token:
        return self.ahead[-1]

    def accept(self, kind: str) -> bool:
        found = self.next.kind == kind
        if found:
            self.ahead.pop()
        return found

    def expect(self, kind: str, wanted: str = "") -> Token:
        if self.next.kind != kind:
            raise self.surprise(wanted or f'"{kind}"')
        return self.ahead.pop()

    def surprise(self, wanted: str) -> ClassAdError:
        kind, value, column = self.next
        if kind == "end":
            return ClassAdError(f"the expression ends too soon; add {wanted}", column)
        cure = _CURES.get(str(value).lower(), f"put {wanted} before it, or remove it")
        return ClassAdError(f"{str(value)[:30]!a} is not expected here; {cure}", column)

    def check_nesting(self, depth: int) -> int:
        if depth > MAX_NESTING:
            problem = f"an expression nests at most {MAX_NESTING} deep; flatten it"
            raise ClassAdError(problem, self.next.column)
        return depth

    def branch(self, form: Form, *parts: SyntaxTree, names: tuple[str, ...] = ()) -> SyntaxTree:
        depth = self.check_nesting(1 + max((part.depth for part in parts), default=0))
        return SyntaxTree(form, parts, names, depth=depth)

    def expression(self) -> SyntaxTree:
        self.nesting = self.check_nesting(self.nesting + 1)
        tree = self.binary(0)
        if self.accept("?"):
            chosen = self.expression()
            self.expect(":")
            tree = self.branch("choice", tree, chosen, self.expression())
        self.nesting -= 1
        return tree

    def binary(self, weakest: int) -> SyntaxTree:
        tree = self.unary()
        while (level := _PRECEDENCE.get(self.next.kind, -1)) >= weakest:
            parts, operators = [tree], []
            self.nesting = self.check_nesting(self.nesting + 1)
            while _PRECEDENCE.get(self.next.kind) == level:
                operators.append(self.ahead.pop().kind)
                parts.append(self.binary(level + 1))
            self.nesting -= 1
            tree = self.branch("chain", *parts, names=tuple(operators))
        return tree

    def unary(self) -> SyntaxTree:
        signs = []
        while self.next.kind in ("-", "+", "!", "~"):
            signs.append(self.ahead.pop().kind)
        negative = signs[-1:] == ["-"] and type(self.next.value) in (int, float)
        if negative:
            signs.pop()
        tree = self.suffixed(self.primary(negative))
        if self.accept("?:"):  # It binds tighter than any other operator.
            self.nesting = self.check_nesting(self.nesting + 1)
            tree = self.branch("chain", tree, self.unary(), names=("?:",))
            self.nesting -= 1
        for sign in reversed(signs):
            tree = self.branch("unary", tree, names=(sign,))
        return tree

    def suffixed(self, tree: SyntaxTree) -> SyntaxTree:
        while True:
            if self.accept("."):
                tree = self.branch("select", tree, names=(self.name(),))
            elif self.accept("["):
                tree = self.branch("index", tree, self.expression())
                self.expect("]")
            else:
                return tree

    def primary(self, negative: bool) -> SyntaxTree:
        if self.next.kind == "literal":
            return self.literal(negative)
        if self.accept("("):
            tree = self.expression()
            self.expect(")")
            return self.branch("group", tree)
        if self.accept("{"):
            return self.branch("list", *self.items("}"))
        if self.accept("["):
            return self.record()
        name = str(self.expect("name", "a value").value)
        return self.call(name) if self.accept("(") else SyntaxTree("name", names=(name,))

    def literal(self, negative: bool) -> SyntaxTree:
        value = self.ahead.pop().value
        while type(value) is str and self.next.kind == "literal" and type(self.next.value) is str:
            value += str(self.ahead.pop().value)
        if type(value) is int:
            value = wrap(-value if negative else value)
        elif type(value) is float and negative:
            value = -value
        return SyntaxTree("literal", value=value)

    def name(self) -> str:
        return str(self.expect("name", "an attribute's name").value)

    def call(self, function: str) -> SyntaxTree:
        column = self.next.column
        arguments = self.items(")")
        # Left to evaluation, a pattern that HTCondor takes would be an error with no reason.
        if function.lower() in _TAKE_A_REGEXP and arguments:
            construct = unsupported_construct(str(arguments[0].value))
            if construct:
                problem = f"a regexp cannot use {construct}; join simpler ones with && and !"
                raise ClassAdError(problem, column)
        return self.branch("call", *arguments, names=(function,))

    def items(self, closer: str) -> list[SyntaxTree]:
        if self.accept(closer):
            return []
        items = [self.expression()]
        while self.accept(","):
            items.append(self.expression())
        self.expect(closer)
        return items

    def record(self) -> SyntaxTree:
        names, parts = [], []
        while not self.accept("]"):
            names.append(self.name())
            self.expect("=")
            parts.append(self.expression())
            if self.next.kind != "]":
                self.expect(";", '";" or "]"')
        return self.branch("record", *parts, names=tuple(names))
