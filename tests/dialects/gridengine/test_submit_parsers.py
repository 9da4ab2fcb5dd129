"""The readers of option values, directives and job lists, on their own."""

import os
import shlex
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spooler.classad import Ad, holds, parse
from spooler.dialects.gridengine import directives, resources, selection, values
from spooler.dialects.gridengine.errors import Rejection, UsageError
from spooler.dialects.gridengine.options import ANY_COMMAND, Choice, Order
from spooler.dialects.gridengine.request import Request, decode, encode
from spooler.model.policy import NodeTraits, Policy
from spooler.model.refusal import Refusal
from spooler.model.site import Site
from spooler.model.task_set import TaskSet

TRAITS = NodeTraits({"ssd": True, "cards": 2, "rack": "b7", "features": ["avx", "ib"]})
SITE = Site("master", policy=Policy(consumables={"matlab": 3}, nodes={"*": TRAITS}))
NODE = Ad({"Machine": "node1.lab", "GridEngineArch": "lx-amd64", "Cpus": 8, **TRAITS.attributes})

numbers = st.integers(1, 10**9)
punctuated = st.text("0123456789-:,.=\"' #\\*[kGé\u0663\n", max_size=20)
names = st.from_regex(r"[A-Z_][A-Z0-9_]{0,8}", fullmatch=True)


def needs(text):
    return resources.needs_of(SITE, values.resource_list(text))


@given(numbers, numbers, numbers)
def test_task_range_reads_either_way_round(first, last, step):
    assert values.task_range(f"{first}-{last}:{step}") == (*sorted((first, last)), step)


@pytest.mark.parametrize(
    ("text", "expected"),
    [("4", (4, 4)), ("4-16", (4, 16)), ("-8", (1, 8)), ("2-", (2, 9999999)), ("1,2-4", (1, 4))],
)
def test_slot_ranges(text, expected):
    assert values.slot_range(text) == expected


@given(st.sampled_from(list(ANY_COMMAND.values())), punctuated)
def test_any_value_is_taken_or_gets_a_usage_error(option, text):
    try:
        Choice(option, (text,) * option.count).apply(Order())
    except UsageError as error:
        assert error.text and error.status
    except Rejection as rejection:
        assert str(rejection)


@given(st.sampled_from(resources.complexes(SITE)), punctuated)
def test_any_resource_value_is_refused_or_makes_a_valid_expression(resource, text):
    with suppress(Rejection):
        asked = resources.needs_of(SITE, ((resource.name, text),), ((resource.name, text),))
        assert parse(asked.requirements or "true") and parse(asked.rank or "0")


@given(st.dictionaries(names, st.text().filter(lambda text: '"' not in text), min_size=1))
def test_quoted_variables_stay_whole(variables):
    text = ",".join(f'{name}="{value}"' for name, value in variables.items())
    assert dict(values.assignments(text)) == variables


def test_comma_stays_in_a_value_when_no_name_follows():
    assert values.assignments("DIR=/a,b/c,N=1,2,HOME") == [
        ("DIR", "/a,b/c"),
        ("N", "1,2"),
        ("HOME", None),
    ]


@given(st.lists(st.text("ab -#$*\"'", min_size=1).filter(lambda word: word != "-ac")))
def test_directive_words_are_quoted_as_in_a_shell(words):
    assert directives.split_words(shlex.join(words)) == words


def test_quoted_path_does_not_swallow_the_next_option():
    assert directives.split_words('-o "my log" -j y # why') == ["-o", "my log", "-j", "y"]


def test_directives_know_their_lines():
    script = b"#$ -cwd\necho\n #$ -no\n#$-N x\n  #$HOME/bin/tool\n"
    assert directives.directive_lines(script, "#$") == ([(1, " -cwd"), (4, "-N x")], [3])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_option_file_reads_as_windows_saves_it(encoding):
    content = '-N\t"a b"\r\n\r\n-l h_rt=1, gpu=1'.encode(encoding)
    found = [directives.split_words(line) for _, line in directives.option_lines(content, "f")]
    assert found == [["-N", "a b"], [], ["-l", "h_rt=1,gpu=1"]]


@given(st.binary())
def test_request_keeps_every_byte(raw):
    request = Request(name=os.fsdecode(raw), hard_resources=(("a", os.fsdecode(raw)),))
    assert decode("gridengine", encode(request)) == request


@given(st.lists(punctuated | st.just("-t")))
def test_job_list_gives_valid_ranges_or_an_error(words):
    with suppress(selection.BadJobList):
        for selector in selection.parse_job_list(words):
            first, last, step = selector.tasks or (1, 1, 1)
            assert 0 < first <= last and step > 0


def test_sifting_a_huge_array_is_refused_but_a_plain_range_is_not():
    tasks = TaskSet.span(1, 10**9)
    assert len(selection.parse_selector("7.2-999999999").among(tasks)) == 10**9 - 2
    with pytest.raises(Refusal, match="100,000 tasks at most"):
        selection.parse_selector("7.1-999999999:2").among(tasks)


def test_sizes_and_times_become_needs():
    asked = needs("mem_free=1g,ram_free=1G,h_vmem=2G,h_rt=1:02:03,s_rt=60,gpu=2,matlab=1")
    assert (asked.memory, asked.memory_limit, asked.gpus) == (2**30, 2**31, 2)
    assert (asked.run_time, asked.warning_time, asked.consumables) == (3723, 60, (("matlab", 1),))


@pytest.mark.parametrize(
    ("text", "matches"),
    [
        ("arch=*64*", True),
        ("arch=sol*", False),
        ("h=node1", True),
        ("h=!node1*&!node2*", False),
        ("num_proc=8", True),
        ("ssd,cards=2,rack=b*,features=ib", True),
        ("ssd=false", False),
        ("cards=3", False),
        ("features=sse", False),
    ],
)
def test_requests_are_matched_against_a_node(text, matches):
    assert holds(parse(needs(text).requirements), Ad({}), NODE) is matches
