"""Takes an expression apart, for explanations, caches and listings."""

from spooler.classad.ad import Ad, Expression, Value
from spooler.classad.evaluation import OTHER_SCOPES, OWN_SCOPES
from spooler.classad.functions import write_value
from spooler.classad.syntax_tree import SyntaxTree, write_list, write_record, write_tree

_SCOPES = {*OWN_SCOPES, *OTHER_SCOPES}


def clauses(expression: Expression) -> list[Expression]:
    """The conditions that && joins at the top, in order and without their parentheses."""
    tree = expression.tree
    while tree.form == "group":
        tree = tree.parts[0]
    if tree.form == "chain" and tree.names[0] == "&&":
        return [clause for part in tree.parts for clause in clauses(Expression(part))]
    return [Expression(tree)]


def references(expression: Expression) -> frozenset[str]:
    """The attributes named, of either ad, in lower case. A use of the clock is `currenttime`."""
    names = frozenset(_reference(tree).lower() for tree in expression.tree.walk())
    return names - {"", *_SCOPES}


def _reference(tree: SyntaxTree) -> str:
    match tree:
        case SyntaxTree("name", _, (name,)):
            return name
        case SyntaxTree("select", (SyntaxTree("name", _, (scope,)),), (name,)) if (
            scope.lower() in _SCOPES
        ):
            return name
        case SyntaxTree("index", (SyntaxTree("name", _, (scope,)), key)) if (
            scope.lower() in _SCOPES
        ):
            return key.value if isinstance(key.value, str) else ""
        case SyntaxTree("call", (), (function,)) if function.lower() in ("time", "formattime"):
            return "currenttime"
    return ""


def unparse(value: Value | Expression, *, literal_backslash: bool = False) -> str:
    """The text of a value; with literal backslashes, in the style of `condor_q -long`."""
    if isinstance(value, Expression):
        return write_tree(value.tree, literal_backslash)
    if not isinstance(value, tuple | Ad):
        return write_value(value, literal_backslash)
    members = value if isinstance(value, tuple) else value.values()
    items = [unparse(item, literal_backslash=literal_backslash) for item in members]
    return write_list(items) if isinstance(value, tuple) else write_record(tuple(value), items)
