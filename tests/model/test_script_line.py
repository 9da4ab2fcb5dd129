"""An admin's command line takes values as text, whatever they hold."""

import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spooler.model.refusal import Refusal
from spooler.model.script_line import VARIABLES, ScriptLine, UnsafeValue


def test_prefix_names_the_user():
    assert ScriptLine.parse("root@/bin/prep a") == ScriptLine("root", ("/bin/prep", "a"))


def test_at_sign_in_a_path_is_no_prefix():
    assert ScriptLine.parse("/home/a@b/prep").user == ""


def test_variables_are_filled_in_inside_words():
    line = ScriptLine.parse("$sge_root/start --slots=$pe_slots $pe '$$1 each'")
    values = {"sge_root": "/sge", "pe_slots": "4", "pe": "mpi"}
    assert line.expand(values) == ["/sge/start", "--slots=4", "mpi", "$1 each"]


def test_every_variable_has_a_value_without_one_being_given():
    line = ScriptLine.parse("/bin/prep " + " ".join(f"${name}" for name in VARIABLES))
    assert line.expand({})[1:] == list(VARIABLES.values())


@given(st.text())
def test_any_name_is_passed_whole_or_refused(name):
    line = ScriptLine.parse("/bin/prep $job_name")
    try:
        line.check({"job_name": name})
    except UnsafeValue:
        assert line.expand({"job_name": name}) == ["/bin/prep", "UNDEFINED"]
    else:
        assert line.expand({"job_name": name}) == ["/bin/prep", name]


@pytest.mark.parametrize("name", ["job.sh", "x.dag+12", "align_2-b", "größe"])
@pytest.mark.parametrize(
    "text",
    [
        """/bin/sh -c 'echo "$job_name"'""",
        """/bin/bash -c -e 'echo "$job_name"'""",
        """/usr/bin/awk 'BEGIN { print "$job_name" }'""",
        "/bin/echo $job_name",
    ],
)
def test_plain_name_reaches_any_program(text, name):
    line = ScriptLine.parse(text)
    line.check({"job_name": name})
    assert subprocess.check_output(line.expand({"job_name": name}), text=True) == f"{name}\n"


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        *(("job_name", name) for name in ("$(id)", "`id`", "a;b", "it's", 'a"b', "a b", "a\n")),
        *(("job_name", name) for name in ("-rf", "+x", "@file", "A=b", "..", "a/b", "*", "")),
        *(("stdout_path", path) for path in ("/a/$(id)", "/a/../etc", "/a/..", "-o", "/a b")),
    ],
)
def test_value_that_could_be_code_or_an_option_never_reaches_the_line(variable, value):
    line = ScriptLine.parse(f"/usr/bin/ssh host log ${variable}")
    with pytest.raises(UnsafeValue, match=variable):
        line.check({variable: value})
    assert line.expand({variable: value})[-1] == VARIABLES[variable]


@pytest.mark.parametrize("name", ["my run", "Ann's run (2).sh", 'k=3,"b"'])
def test_line_of_variables_alone_takes_a_name_with_spaces_and_quotes(name):
    line = ScriptLine.parse("/site/prolog $job_id $job_name $stdout_path")
    values = {"job_id": "7", "job_name": name, "stdout_path": f"/home/ann/{name}.o7"}
    line.check(values)
    assert line.expand(values) == ["/site/prolog", *values.values()]


@pytest.mark.parametrize(
    ("text", "name"),
    [
        *(("/site/prolog $job_name", name) for name in ("a$(id)", "a`id`", "a;b", "a>b", "a\nb")),
        *(("/site/prolog $job_name", name) for name in ("-r f", " -rf", "@file", "a|b", "a&b")),
        ("/bin/sh -c $job_name", "touch x"),
        ("/bin/rm -r /scratch/$job_name", "a etc"),
        ("/usr/bin/ssh $host flock $job_name true", "a reboot"),
    ],
)
def test_no_line_takes_a_name_that_could_add_a_command_or_a_word_to_code(text, name):
    with pytest.raises(UnsafeValue, match="job_name"):
        ScriptLine.parse(text).check({"job_name": name})


def test_value_that_the_line_does_not_use_may_be_anything():
    line, values = ScriptLine.parse("/bin/sh -c 'echo $$job_name'"), {"job_name": "$(id)"}
    line.check(values)
    assert line.expand(values) == ["/bin/sh", "-c", "echo $job_name"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("prep.sh", "must start with"),
        ("root@", "must start with"),
        ("$job_name", "must start with"),
        ("/usr/bin/$job_name", "choose the program"),
        ("/bin/prep $HOME", 'unknown variable "HOME"'),
        ("/bin/prep 'a", "never closed"),
    ],
)
def test_bad_line_is_refused_with_its_cause(line, cause):
    with pytest.raises(Refusal, match=cause):
        ScriptLine.parse(line)
