"""An admin's command line takes values as text, whatever they hold."""

import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spooler.model.refusal import Refusal
from spooler.model.script_line import VARIABLES, ScriptLine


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
def test_value_stays_one_word_and_is_not_expanded_again(name):
    assert ScriptLine.parse("/bin/prep $job_name").expand({"job_name": name}) == ["/bin/prep", name]


@pytest.mark.parametrize("name", ["$(echo ran)", '"; echo ran; "', "`echo ran`", "it's"])
def test_job_name_in_shell_code_is_not_run(name):
    line = ScriptLine.parse("""/bin/sh -c 'echo "$job_name" $job_id'""")
    argv = line.expand({"job_name": name, "job_id": "7"})
    assert subprocess.check_output(argv, text=True) == f"{name} 7\n"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("prep.sh", "must start with"),
        ("root@", "must start with"),
        ("$job_name", "must start with"),
        ("/bin/prep $HOME", 'unknown variable "HOME"'),
        ("/bin/prep 'a", "never closed"),
    ],
)
def test_bad_line_is_refused_with_its_cause(line, cause):
    with pytest.raises(Refusal, match=cause):
        ScriptLine.parse(line)
