"""The package's interface, its refusals and its limits."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spooler.classad import (
    ERROR,
    UNDEFINED,
    Ad,
    ClassAdError,
    clauses,
    evaluate,
    holds,
    parse,
    quote,
    references,
    unparse,
)


def value(text, /, **attributes):
    return evaluate(parse(text), Ad(attributes))


def doubling(first, step):
    """Sixty attributes, each of which uses the one before it twice."""
    return {"a0": first} | {f"a{n + 1}": parse(step.replace("@", f"a{n}")) for n in range(60)}


def test_an_ad_takes_python_values_under_names_in_any_case():
    ad = Ad({"Tags": ["a", parse("1 + 1")], "Gpu": {"Ram": 4}, "Gone": None})
    assert list(ad) == ["Tags", "Gpu", "Gone"]
    assert evaluate(parse("{TAGS, gpu.ram, gone}"), ad) == (("a", 2), 4, UNDEFINED)


def test_the_clock_is_the_callers():
    assert evaluate(parse("{time(), CurrentTime}"), Ad(), now=12.5) == (12, 12)


def test_only_true_and_numbers_other_than_zero_hold():
    texts = ["true", "2", "0.5", "false", "0", '"true"', "undefined", "error", "{1}"]
    assert [text for text in texts if holds(parse(text), Ad())] == texts[:3]


@given(st.text())
def test_quoted_text_stays_text(text):
    assert value(quote(text)) == text


def test_a_backslash_is_literal_in_submit_files():
    assert holds(parse(r'regexp("^n\d+$", "n12")', literal_backslash=True), Ad())
    for text, meaning in {r'"say \"a\""': 'say "a"', '"C:\\dir\\"': "C:\\dir\\"}.items():
        assert evaluate(parse(text, literal_backslash=True), Ad()) == meaning
        assert unparse(meaning, literal_backslash=True) == text


def test_a_listing_has_short_reals_and_symbols():
    assert unparse(parse("a is 1.5 + 2.0"), literal_backslash=True) == "a =?= 1.5 + 2.0"


def test_expressions_that_differ_only_in_spacing_are_one_key():
    assert len({parse("a&&b"), parse("\ufeffa  &&\r\n\tb"), parse("a || b")}) == 2


def test_clauses_reach_through_parentheses():
    found = clauses(parse("((a && (b || c)) && (d > 1))"))
    assert list(map(str, found)) == ["a", "b || c", "d > 1"]


def test_references_name_attributes_and_not_scopes():
    found = references(parse('MY.A + TARGET.B + size(C.d) + TARGET["E"] + time()'))
    assert found == {"a", "b", "c", "e", "currenttime"}


@pytest.mark.parametrize(
    ("pattern", "matches"),
    [
        ("LX-*", True),
        ("lx", False),
        ("lx-amd6?", True),
        ("lx-[!a]*", False),
        ("sol*|lx*", True),
        ("lx* & !*64", False),
        ("!(sol*|aix*)&*[0-9]", True),
        ("(lx*", ERROR),
        ("a|", ERROR),
    ],
)
def test_glob_match_reads_grid_engines_patterns(pattern, matches):
    assert value("globMatch(p, arch)", p=pattern, arch="lx-amd64") is matches


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "column 1: .*add a value"),
        ('Arch = "x"', "column 6: .*write =="),
        ("a AND b", "column 3: .*write &&"),
        ("Memory > 4GB", "column 10: .*no unit"),
        ('a == "x', "column 6: .*no end"),
        ("(a", r'column 3: .*add "\)"'),
        ("a \x1b", r"column 3: '\\x1b'"),
        ("9" * 5000, "64 bits"),
        ('regexp("^(?!bad)", Name)', "lookahead"),
        ("a" * 70_000, "at most 65,536 characters"),
        *((opener * 5000 + "a", "at most 100 deep") for opener in ("(", "{", "!", "f(", "a?:")),
        ("a" + ".b" * 5000, "at most 100 deep"),
    ],
    ids=lambda text: ascii(text[:20]),
)
def test_a_mistake_is_refused_with_its_place_and_cure(text, message):
    with pytest.raises(ClassAdError, match=message):
        parse(text)


@given(st.lists(st.sampled_from([*"()[]{}.,;?:=!-\"'\\ a1", "eval(", "join(", "pow(", "MY"])))
def test_any_text_is_refused_or_has_a_value_and_prints(pieces):
    try:
        expression = parse("".join(pieces))
    except ClassAdError as error:
        assert error.column >= 1
    else:
        again = parse(str(expression))
        assert unparse(evaluate(again, Ad())) == unparse(evaluate(expression, Ad()))


def test_a_long_list_of_alternatives_is_not_nesting():
    assert value(" || ".join(f'Name == "n{n}"' for n in range(3000)), Name="n2999") is True


def test_an_attribute_is_computed_once_however_often_it_is_named():
    assert value("a60", **doubling(1, "@ + @")) == 2**60


@pytest.mark.parametrize("step", ["strcat(@, @)", "{@, @}", "join(@, @, @)", "[b = @ + @].b"])
def test_a_value_that_grows_without_bound_is_an_error(step):
    assert value("a60", **doubling("text", step)) is ERROR


def test_endless_recursion_is_an_error():
    assert value("eval(again)", again="eval(again) + eval(again)") is ERROR


def test_patterns_do_not_backtrack():
    assert value('regexp("^(a+)+$", text)', text="a" * 200 + "b") is False
    assert value("globMatch(p, text)", p="*a" * 30 + "c", text="a" * 200) is False
