"""The submit language, read without a spooler."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spooler.dialects.condor import options, words
from spooler.dialects.condor.context import Context
from spooler.dialects.condor.description import decode
from spooler.dialects.condor.macros import Macros
from spooler.dialects.condor.proc import Proc
from spooler.dialects.condor.submission import prepare_here
from spooler.dialects.options import Option
from spooler.model.refusal import Refusal
from spooler.model.task_set import TaskSet

TEXT = st.text(st.characters(exclude_categories=("Cs", "Cc")), max_size=12)


def prepared(*lines, directory=b"/", environment=None):
    text = "\n".join(("executable = /bin/true", *lines)).encode()
    return prepare_here(text, Context(directory, environment or {}, "job.sub"))


def values(*lines, **context):
    description = decode(prepared(*lines, **context).payload.request)
    return [Proc(description, 7, n).text("description") for n in range(description.count)]


@given(st.lists(TEXT, max_size=6))
def test_any_arguments_survive_the_new_syntax(argv):
    assert words.arguments('"' + words.join(argv).replace('"', '""') + '"') == argv


@given(st.dictionaries(st.from_regex(r"[A-Z_]{1,5}", fullmatch=True), TEXT, max_size=4))
def test_any_environment_survives_the_new_syntax(variables):
    text = words.join([f"{name}={value}" for name, value in variables.items()])
    assert words.environment('"' + text.replace('"', '""') + '"') == variables


@given(st.text("$()ab:, ", max_size=30).filter(lambda text: "$(" not in text))
def test_text_without_a_macro_is_left_alone(text):
    assert Macros({}, {}, "/").expand(text) == text


PIECES = (
    *("queue", "queue 2", " in ", " from ", " matching ", "(", ")", "[1:]", "\n", "\n", "\n", " "),
    *("if ", "else", "endif", "defined ", "x", "=", "x = ", "+A = ", "$(x)", "$(", "$INT(", "$Fn("),
    *("$CHOICE(", "$SUBSTR(", "$RANDOM_INTEGER(", "$REAL(", "$$(", ",", "%d", '"', "'", "\\", "#"),
    *("arguments = ", "request_memory = ", "request_cpus = ", "max_retries = ", "1", "-1", "1e999"),
    *("hold = ", "@=", "priority = ", "environment = ", "retry_until = ", "getenv = ", "é"),
)


@given(st.lists(st.sampled_from(PIECES), max_size=12))
def test_any_file_is_accepted_or_refused_in_one_line(pieces):
    try:
        assert prepared("".join(pieces), "queue").description.count > 0
    except Refusal as refusal:
        assert str(refusal).startswith("job.sub")


@given(st.integers(1, 3), st.lists(st.from_regex(r"[a-z]{1,3}", fullmatch=True), min_size=1))
def test_each_item_gets_each_step(steps, items):
    got = values("description = $(x).$(Step)", f"queue {steps} x in ({', '.join(items)})")
    assert got == [f"{item}.{step}" for item in items for step in range(steps)]


@given(st.lists(st.sampled_from(["-a", "-all", "-", "x", "-af:j", "--a", "-n", "-z"]), max_size=5))
def test_any_command_line_keeps_its_words_or_is_refused(arguments):
    table = (Option("all", shortest=3), Option("append", "VALUE"))
    with suppress(Refusal):
        line = options.parse(arguments, table)
        assert len(line.operands) + sum(1 + len(o.values) for o in line.options) == len(arguments)


@pytest.mark.parametrize(
    ("use", "expected"),
    [
        ("$Fd(f) $Fdb(f) $Fpb(f) $Fnx(f) $Fxb(f) $Fdd(f)", "b/ b /a/b c.tar.gz gz a/b/"),
        ("$Fqa(f) $BASENAME(f) $DIRNAME(f)", "'/a/b/c.tar.gz' c.tar.gz /a/b/"),
        ("$SUBSTR(f,2,3) $SUBSTR(f,-2) $REAL(n,%.2f) $INT($(n)/2)", "/b/ gz 7.00 3"),
        ("$ENV(NO:d) $ENV(NO) $(JobId) $FOO(x) $(a b)", "d UNDEFINED 7.0 $FOO(x) $(a b)"),
        ("$(x$(n):q) $(none:$(n)) $$(Memory)", "q 7 $$(Memory)"),
    ],
)
def test_macro_functions_give_what_htcondors_do(use, expected):
    assert values("f = /a/b/c.tar.gz", "n = 7", f"description = {use}", "queue") == [expected]


def test_a_proc_keeps_its_random_number():
    description = prepared("description = $RANDOM_INTEGER(1, 1000000000)", "queue 3").description
    first, again = ([Proc(description, 1, n).text("description") for n in range(3)] for _ in "12")
    assert first == again and len(set(first)) == 3


def test_only_the_variables_that_it_names_are_kept_in_the_request():
    variables = {b"NAMED": b"shown", b"TOKEN": b"secret"}
    request = prepared("getenv = true", "log = $ENV(NAMED)", "queue", environment=variables)
    assert b"shown" in request.payload.request and b"secret" not in request.payload.request


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_file_reads_the_same_however_it_was_saved(encoding, end):
    text = end.join(["Executable\t=\t/bin/true ", "arguments = a \\", " b", "", "QUEUE"])
    payload = prepare_here(text.encode(encoding), Context(b"/", {}, "job.sub")).payload
    assert payload.argv == (b"/bin/true", b"a", b"b")


@pytest.mark.parametrize(
    ("lines", "complaint"),
    [
        (["what is this"], "job.sub:2: cannot understand"),
        (["a = $(b)", "b = $(a)", "arguments = $(a)"], "job.sub:4: arguments: $(a) leads back"),
        (["a = xx", *["a = $(a)$(a)"] * 30], "a grows to over 1 MB"),
        ([*(f"a{n} = $(a{n + 1})$(a{n + 1})" for n in range(30)), "log = $(a0)"], "20,000 macros"),
        (["docker_image = debian"], "job.sub:2: docker_image: it is not supported"),
        (["universe = grid"], 'job.sub:2: universe: "grid" is not supported'),
        (["universe = parallel"], "machine_count"),
        (["request_memory = 2XB"], "job.sub:2: request_memory"),
        (['arguments = "a \'b"'], "job.sub:2: arguments: a single quote"),
        (["initialdir = /no/such"], "job.sub:2: initialdir: /no/such does not exist"),
        (["queue 2000000"], "at most 1,000,000"),
        (["queue x in (", "a"], "job.sub:2: the list of items is not closed"),
        (["endif"], 'job.sub:2: "endif" has no "if"'),
    ],
)
def test_a_fault_is_refused_with_its_line(lines, complaint):
    with pytest.raises(Refusal) as refusal:
        prepared(*lines, "queue")
    assert complaint in str(refusal.value)


def test_a_file_that_includes_itself_is_refused(tmp_path):
    (tmp_path / "loop").write_text("include : loop\n")
    with pytest.raises(Refusal, match="look for a loop"):
        prepared("include : loop", "queue", directory=bytes(tmp_path))


def test_a_misspelt_command_is_warned_of():
    (warning,) = prepared("request_cpus = $(n)", "n = 1", "requst_memory = 1", "queue").warnings
    assert "requst_memory" in warning


def test_a_huge_cluster_is_one_small_job():
    job = prepared("arguments = $(Process)", '+Label = "$(Process)"', "queue 1000000")
    assert (len(job.spec.tasks), job.spec.parts) == (1_000_000, ())
    assert len(job.payload.request) < 1000


@pytest.mark.parametrize(
    "lines",
    [
        ["request_cpus = $(n)", "queue n in (1, 2, 1)"],
        ["queue request_cpus in (1, 2, 1)"],
        ["request_cpus = 1 + ProcId % 2", "queue 3"],
        ["+Wide = $(Process) % 2", "request_cpus = 1 + Wide", "queue 3"],
        ["+RequestCpus = $(n)", "queue n in (1, 2, 1)"],
        ["queue", "request_cpus = 2", "queue", "request_cpus = 1", "queue"],
    ],
)
def test_procs_get_their_own_requests(lines):
    spec = prepared(*lines).spec
    assert [spec.needs_of(task).min_slots for task in range(3)] == [1, 2, 1]


def test_procs_are_held_one_by_one():
    assert prepared("hold = $(Process) % 2 == 1", "queue 4").spec.held == TaskSet.of([1, 3])
