"""A trace as a table, as JSON, as a timeline and as advice."""

import json
import re

from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from nodeagent.protocol.rule_file import parse_rules
from nodeagent.protocol.trace import Program, Trace
from spooler.admin.trace_advice import advice
from spooler.admin.trace_table import as_json, as_table, caveats
from spooler.admin.trace_timeline import as_timeline

AWK = Program(
    ["awk", "{ n++ }"], "master", False, "stay rule (f:1)", "/usr/bin/mawk", "1.0.1", 5, 4, 100.0
)
AWK = replace(AWK, seconds=90, status=0, cpu_seconds=80, peak_memory=3 << 20)
TOOL = replace(AWK, argv=["./tool"], path="/w/tool", host="n2", moved=True, slot=0, reason="heavy")


def trace_of(*programs):
    return Trace(list(programs), cut=False, damaged_lines=0)


def rules_from(*programs):
    text = "\n".join(advice([(1, trace_of(*programs))]))
    return [(rule.moves, rule.pattern) for rule in parse_rules(text.encode(), "advice")]


def test_table_has_a_row_for_each_program_and_a_summary():
    assert list(as_table(trace_of(AWK, replace(TOOL, started=101.5, signal=9)))) == [
        " START  PROGRAM        HOST     TIME    CPU  MEMORY  STATUS  WHY",
        "0.000s  awk '{ n++ }'  master  1m30s  1m20s    3.0M  0       stay rule (f:1)",
        "1.500s  ./tool         n2      1m30s  1m20s    3.0M  KILL    heavy",
        "",
        "2 programs: 1 moved (1 to n2), 1 stayed",
    ]


def test_json_has_the_promised_keys():
    [program] = json.loads(as_json(1, "job", trace_of(TOOL), []))["programs"]
    promised = {"argv": ["./tool"], "host": "n2", "moved": True, "reason": "heavy"}
    assert program.items() >= promised.items()


def test_cut_trace_says_so():
    assert "cut at 32 MB" in next(caveats(Trace([AWK], cut=True, damaged_lines=0)))


def test_timeline_has_a_lane_for_each_slot_and_stacks_what_overlaps():
    others = [replace(TOOL, host="n10"), replace(TOOL, slot=1), replace(TOOL, started=190)]
    page = as_timeline(1, "job", trace_of(AWK, TOOL, TOOL, *others), [])
    assert re.findall(r'<h2>([^<]+)</h2><div style="height:(\d+)', page) == [
        ("n2 slot 0", "40"),
        ("n2 slot 1", "20"),
        ("n10 slot 0", "20"),
        ("master (stayed)", "20"),
    ]


@given(st.text())
def test_users_text_stays_text(text):
    text = '"><img src=x>\x1b[2J' + text
    trace = trace_of(replace(TOOL, argv=[text], host=text, reason=text, path=text))
    assert all(line.isprintable() for line in as_table(trace))
    assert "<img" not in as_timeline(1, text, trace, [text])


def test_costly_program_that_stayed_is_advised_to_move():
    assert rules_from(AWK, TOOL) == [(True, "/usr/bin/mawk")]


def test_many_short_runs_that_stayed_are_left_alone():
    assert rules_from(*[replace(AWK, cpu_seconds=0.01)] * 2000) == []


def test_program_that_moved_for_nothing_is_advised_to_stay_unless_it_once_worked():
    trifles = [replace(TOOL, cpu_seconds=0.001)] * 30
    assert rules_from(*trifles) == [(False, "/w/tool")]
    assert rules_from(*trifles, TOOL) == []


def test_large_or_threaded_program_is_advised_a_need_under_its_scripts_name():
    script = replace(TOOL, path="/usr/bin/python3.11", argv=["python3", "-u", "src/train.py"])
    large = replace(script, peak_memory=1000 << 20, seconds=10, cpu_seconds=39)
    lines = list(advice([(1, trace_of(large, replace(large, argv=["python3", "-c", "1"]), TOOL))]))
    assert [line for line in lines if line[0] != "#"] == ["need train.py mem=1100M cpus=4"]


def test_no_rule_is_advised_where_none_would_help():
    shell, unseen = replace(AWK, path="/bin/dash"), replace(AWK, reason="n2 cannot see /tmp/x")
    text = "\n".join(advice([(1, trace_of(shell, unseen))]))
    assert "--placement node" in text and "n2 cannot see /tmp/x" in text
    assert rules_from(shell, unseen) == []


@given(st.text(min_size=1, max_size=50).filter(lambda name: "/" not in name and name != ".."))
def test_advice_for_any_file_name_is_one_valid_rule(name):
    assert len(rules_from(replace(AWK, path=f"/w/{name}"))) == 1
