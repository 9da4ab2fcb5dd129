"""Random expressions mean and print the same here as in the htcondor wheel."""

import re

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from spooler.classad import ERROR, UNDEFINED, Ad, evaluate, parse

pytest.importorskip("htcondor2")  # Importing it gives classad2 the daemons' semantics.
classad2 = pytest.importorskip("classad2")

MY = '[Cpus = 2; Owner = "ann"; Need = TARGET.Free / 2; Sizes = {1, Cpus}; Loop = Loop]'
TARGET = '[Cpus = 8; Free = Cpus - 1; Load = 0.25; Mine = TARGET.Owner == "Ann"; Gpu = [Ram = 4]]'
NAMES = ["Cpus", "owner", "Need", "Sizes", "Loop", "Free", "Load", "Mine", "Nothing"]
ATOMS = [
    *[
        "0",
        "1",
        "2",
        "7",
        "-3",
        "9223372036854775807",
        "0.0",
        "2.5",
        "-0.5",
        "true",
        "false",
        "undefined",
        "error",
        '""',
        '"a"',
        '"A"',
    ],
    *('"12"', '"b, a"', '"1,2.5"', "{}", "Gpu.Ram"),
    *(scope + name for name in NAMES for scope in ("", "MY.", "TARGET.")),
]
OPERATORS = [
    "||",
    "&&",
    "|",
    "^",
    "&",
    "==",
    "!=",
    "=?=",
    "=!=",
    "is",
    "isnt",
    "<",
    "<=",
    ">",
    ">=",
    "<<",
    "+",
    "-",
    "*",
    "/",
    "%",
    "?:",
]
OF_ONE = [
    "isUndefined",
    "isError",
    "isInteger",
    "isReal",
    "isString",
    "isBoolean",
    "isList",
    "int",
    "real",
    "bool",
    "floor",
    "ceiling",
    "round",
    "size",
    "sum",
    "avg",
    "min",
    "max",
    "split",
    "splitUserName",
    "splitSlotName",
    "stringListSize",
]
OF_TWO = [
    "member",
    "identicalMember",
    "pow",
    "substr",
    "regexp",
    "stringListMember",
    "stringListIMember",
    "stringListSubsetMatch",
    "stringListsIntersect",
]


def compound(part):
    def form(template, *choices):
        parts = [part] * (template.count("{}") - len(choices))
        return st.builds(template.format, *map(st.sampled_from, choices), *parts)

    return st.one_of(
        st.builds("{} {} {}".format, part, st.sampled_from(OPERATORS), part),
        form("({})"),
        form("{}({})", ["-", "+", "!", "~"]),
        form("{} ? {} : {}"),
        form("ifThenElse({}, {}, {})"),
        form("{{ {}, {} }}"),
        form("({})[{}]"),
        form("{}({})", OF_ONE),
        form("{}({}, {})", OF_TWO),
    )


EXPRESSIONS = st.recursive(st.sampled_from(ATOMS), compound, max_leaves=6)


def describe(value):
    if isinstance(value, tuple | list):
        return "a list"  # The wheel evaluates the members of a list outside their ad.
    specials = {UNDEFINED: classad2.Value.Undefined, ERROR: classad2.Value.Error}
    return repr(specials.get(value, value))


@settings(max_examples=600, derandomize=True, deadline=None)
@given(EXPRESSIONS)
def test_value_and_text_are_htcondors(text):
    assume(not re.search(r"\?: [-+!~]\(", text))  # We accept this, and HTCondor does not.
    assume("substr" not in text or "922" not in text)  # It cuts offsets to 32 bits.
    theirs = classad2.ExprTree(text)
    expected = theirs.eval(classad2.ClassAd(MY), classad2.ClassAd(TARGET))
    my, target = (Ad(evaluate(parse(ad), Ad())) for ad in (MY, TARGET))
    assert describe(evaluate(parse(text), my, target)) == describe(expected)
    assert str(parse(text)) == repr(theirs)
