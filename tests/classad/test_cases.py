"""Expressions give the values that the htcondor wheel 25.14.1 gave for them."""

import json
from pathlib import Path

import pytest

from spooler.classad import ERROR, UNDEFINED, Ad, evaluate, parse

LINES = Path(__file__).with_name("expressions.jsonl").read_text().splitlines()
CASES = [json.loads(line) for line in LINES]


def as_json(value):
    return [as_json(item) for item in value] if isinstance(value, tuple) else value


@pytest.mark.parametrize("case", CASES, ids=[case["expr"] for case in CASES])
def test_expression_and_its_printed_form_have_htcondors_value(case):
    my, target = (Ad(evaluate(parse(case[side]), Ad())) for side in ("my", "target"))
    expected = {"undefined": UNDEFINED, "error": ERROR}.get(case["type"], case["value"])
    for expression in parse(case["expr"]), parse(str(parse(case["expr"]))):
        assert repr(as_json(evaluate(expression, my, target, now=1.7e9))) == repr(expected)
