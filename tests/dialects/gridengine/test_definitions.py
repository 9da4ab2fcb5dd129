"""Definitions load as admins have them, and read back as they are shown."""

from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spooler.dialects.gridengine.definitions import (
    FORMATS,
    QUEUE,
    read_environment,
    read_queue,
    unhonoured,
)
from spooler.model.refusal import Refusal
from spooler.model.site import AccessList, ParallelEnvironment, Project, Queue

SHIPPED = Path(__file__).parents[3] / "conf" / "pe"
TEXT = """\
# For the cluster's own MPI
pe_name            mpich
slots              64
user_lists         staff,students
start_proc_args    root@$sge_root/mpi/startmpi.sh -catch_rsh \\
                   $pe_hostfile
allocation_rule    $fill_up  # Fewest nodes.
control_slaves     TRUE
"""
MPICH = ParallelEnvironment(
    "mpich",
    slots=64,
    allowed=("staff", "students"),
    start="root@$sge_root/mpi/startmpi.sh -catch_rsh $pe_hostfile",
    allocation="$fill_up",
    control_slaves=True,
)

names = st.from_regex(r"[a-m][a-z0-9._-]{0,30}", fullmatch=True)
lists = st.lists(names, unique=True, max_size=12).map(tuple)
counts = st.integers(0, 9_999_998)
words = st.sampled_from(["$pe_hostfile", "--hosts=a,b,c,d,e,f,g,h", "'two words'", "-v", "a#b"])
scripts = st.just("") | st.lists(words, max_size=15).map(lambda w: " ".join(["/opt/prep", *w]))
definitions = st.one_of(
    st.builds(
        ParallelEnvironment,
        name=names,
        slots=counts,
        allowed=lists,
        start=scripts,
        stop=scripts,
        allocation=st.sampled_from(["$pe_slots", "$round_robin", 4]),
        control_slaves=st.booleans(),
    ),
    st.builds(
        Queue,
        name=names,
        aliases=lists,
        hosts=lists | st.just(("*",)),
        slots=st.none() | counts,
        host_slots=st.dictionaries(names, counts, max_size=9).map(lambda d: tuple(d.items())),
        run_time=counts,
        notify_time=counts,
        memory_limit=counts,
        environments=lists,
        prolog=scripts,
    ),
    st.builds(AccessList, name=names, entries=lists),
    st.builds(Project, name=names, denied=lists),
)


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode(),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("\n", "\r").encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.replace("own", "öwn").encode("latin-1"),
        TEXT.replace("    ", "\t").replace("\\\n", "\\ \n").encode(),
        TEXT.replace("slots  ", "\n\n  SLOTS").replace("TRUE\n", "true").encode(),
    ],
)
def test_file_loads_however_it_was_saved(content):
    assert read_environment(content, "mpich") == MPICH


@pytest.mark.parametrize(
    ("name", "rule"), [("smp", "$pe_slots"), ("spread", "$round_robin"), ("mpi", "$fill_up")]
)
def test_shipped_environment_loads(name, rule):
    loaded = read_environment((SHIPPED / name).read_bytes(), name)
    assert (loaded.name, loaded.allocation, loaded.control_slaves) == (name, rule, True)
    assert not list(unhonoured(loaded))


@given(definitions)
def test_what_is_shown_reads_back_the_same(definition):
    layout = FORMATS[type(definition)]
    assert layout.read(layout.write(definition).encode(), "shown") == definition


@given(st.sampled_from(list(QUEUE.fields)), st.text("09:.,[]=@$'\\/ GnNOE\n#", max_size=14))
def test_any_value_is_refused_or_can_be_shown_and_read_again(field, value):
    with suppress(Refusal):
        queue = read_queue(f"qname q\n{field} {value}".encode(), "q")
        assert QUEUE.texts(queue)["qname"] == "q"
        try:
            assert read_queue(QUEUE.write(queue).encode(), "shown").name == "q"
        except Refusal as refusal:
            pytest.fail(str(refusal))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("urgency_slots 0", "min, max, avg or a number"),
        ("stop_proc_args stop.sh", "must start with"),
        ("stop_proc_args /bin/true $nosuch", 'unknown variable "nosuch"'),
        ("job_is_first_task maybe", "TRUE or FALSE"),
        ("xuser_list NONE", 'write "xuser_lists"'),
        ("xuser_lists", "value is missing"),
        ("slots 4", "mpich:3 too"),
    ],
)
def test_bad_setting_is_refused_with_its_line(line, cause):
    with pytest.raises(Refusal, match=f"^mpich:9: .*{cause}"):
        read_environment(f"{TEXT}{line}\n".encode(), "mpich")


def test_missing_rule_is_named():
    with pytest.raises(Refusal, match='"allocation_rule" is missing'):
        read_environment(b"pe_name a\nslots 1\n", "a")


def test_oversized_file_is_refused():
    with pytest.raises(Refusal, match="at most 256 kB"):
        read_queue(b"#" * 300_000, "big")


def test_queue_limits_are_honoured_and_shown_as_written():
    queue = read_queue(b"qname q\nh_rt 1:30:\nh_vmem 2G\nslots 2, [big=8]\n", "q")
    assert (queue.run_time, queue.memory_limit, queue.host_slots) == (5400, 2 << 30, (("big", 8),))
    assert [QUEUE.texts(queue)[name] for name in ("h_rt", "h_vmem")] == ["1:30:", "2G"]
    assert not list(unhonoured(queue))


@pytest.mark.parametrize(("tight", "hints"), [("TRUE", 1), ("FALSE", 0)])
def test_wish_for_a_record_of_each_parallel_task_is_named(tight, hints):
    text = (
        f"pe_name p\nslots 9\nallocation_rule 1\ncontrol_slaves {tight}\naccounting_summary FALSE"
    )
    advice = unhonoured(read_environment(text.encode(), "p"))
    assert ["accounting_summary FALSE" in line for line in advice] == [True] * hints


def test_settings_without_effect_are_kept_and_named():
    queue = read_queue(
        b"qname q\ncalendar night\ntmpdir /tmp\nseq_no 6,[n1=9]\nh_rt 60,[n1=90]\n", "q"
    )
    calendar, per_host = unhonoured(queue)
    assert "calendar night" in calendar
    assert "seq_no" in per_host
    assert QUEUE.texts(queue)["calendar"] == "night"
