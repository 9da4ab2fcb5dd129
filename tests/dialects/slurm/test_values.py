"""The parts of the dialect that need no cluster."""

from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodeagent.protocol.attempt import Share
from spooler import classad
from spooler.dialects.options import Given
from spooler.dialects.slurm import hostlist, ids, needs, patterns, values
from spooler.dialects.slurm.errors import SlurmError
from spooler.dialects.slurm.request import Request, take
from spooler.dialects.slurm.step_layout import lay_out, shape_of
from spooler.model.attempt import Grant
from spooler.model.job_step import JobStep
from spooler.model.refusal import Refusal

NOW = datetime(2030, 5, 6, 13).timestamp()
GRANT = Grant("all.q", (Share("a", (4, 5, 6, 7), gpus=(0, 1)), Share("b", (0, 1), gpus=(2, 3))))


def request(*sources):
    made = Request("sbatch")
    take(made, NOW, *([Given(*word.partition("=")[::2]) for word in s.split()] for s in sources))
    return made


def laid_out(step, job="ntasks=6", others=()):
    shape = shape_of(request(step), request(job), GRANT, 0, 0)
    return [(it.node, it.programs, it.slots, it.gpus) for it in lay_out(shape, GRANT, others)]


@pytest.mark.parametrize(
    ("text", "shown"),
    [("5", "5:00"), ("2:30", "3:00"), ("90", "1:30:00"), ("1-00:00:01", "1-00:01:00")],
)
def test_a_time_limit_is_rounded_up_to_a_minute(text, shown):
    assert values.brief_duration(60 * values.minutes(text)) == shown


def test_sizes_are_megabytes_unless_they_have_a_unit():
    sizes = ("500", "512MB", "1g", "204801K", "1T")
    assert list(map(values.megabytes, sizes)) == [500, 512, 1024, 201, 1 << 20]


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("now+2hours", "2030-05-06 15:00"),
        ("now+120", "2030-05-06 13:02"),
        ("16:00", "2030-05-06 16:00"),
        ("noon", "2030-05-07 12:00"),
        ("tomorrow", "2030-05-07 00:00"),
        ("2031-01-20T12:34", "2031-01-20 12:34"),
        ("12/31/30-8:15pm", "2030-12-31 20:15"),
        ("0607", "2030-06-07 00:00"),
    ],
)
def test_a_start_time_has_many_forms(text, meant):
    assert values.moment(text, NOW) == datetime.fromisoformat(meant).timestamp()


def test_an_array_takes_ranges_steps_and_a_limit():
    assert [list(values.array(text)[0]) for text in ("0-8:4", "7,1-5:2,2")] == [
        [0, 4, 8],
        [1, 2, 3, 5, 7],
    ]
    assert values.array("1-4000000%9")[1] == 9


def test_each_task_has_an_id_just_below_its_arrays():
    tasks, _ = values.array("1,3-4,7")
    assert [ids.task_id(50, tasks, task) for task in tasks] == [46, 47, 48, 49]


@given(st.lists(st.builds(str.__add__, st.sampled_from(["n", "r1n"]), st.text("0129", max_size=3))))
def test_a_folded_list_of_hosts_expands_to_the_same(hosts):
    assert hostlist.expand(hostlist.fold(hosts)) == hosts


@pytest.mark.parametrize("text", ["n[1-", "n[3-1]", "n[a]", "n[1-999][1-999]"])
def test_a_broken_or_huge_list_of_hosts_is_refused(text):
    with pytest.raises(ValueError, match="such as"):
        hostlist.expand(text)


def test_a_pattern_pads_numbers_and_a_backslash_turns_it_off():
    marks = patterns.of_job(12, 10, 3, "a b", "alice", "n1.lab")
    assert patterns.fill(b"%x/%A_%3a.%j.%N.%%.%q", marks, b"/d") == b"/d/a b/12_003.10.n1.%.%q"
    assert patterns.fill(b"/\\%j", marks, b"/d") == b"/%j"


def test_memory_from_a_later_source_replaces_any_earlier_kind():
    made = request("mem=1G", "mem-per-cpu=100")
    assert (made.mem, made.mem_per_cpu) == (0, 100)
    with pytest.raises(SlurmError, match="mutually exclusive"):
        request("mem=1G mem-per-cpu=100")


@pytest.mark.parametrize(
    ("text", "kind", "count"),
    [("gpu", "", 1), ("gpu:2", "", 2), ("gpu:v100", "v100", 1), ("gpu:2080ti:4", "2080ti", 4)],
)
def test_gres_names_a_number_of_gpus_or_their_type(text, kind, count):
    made = request(f"gres={text}")
    assert (made.gpu_type, made.gpus_per_node) == (kind, count)


def test_a_step_takes_the_jobs_tasks_unless_it_asks_for_fewer():
    assert laid_out("") == [("a", 4, (0, 1, 2, 3), ()), ("b", 2, (0, 1), ())]
    assert laid_out("ntasks=1 cpus-per-task=3") == [("a", 1, (0, 1, 2), ())]
    assert laid_out("", "ntasks=3 cpus-per-task=2") == [
        ("a", 2, (0, 1, 2, 3), ()),
        ("b", 1, (0, 1), ()),
    ]


def test_steps_side_by_side_get_other_cpus_and_gpus_or_wait():
    def held(*steps):
        shape = shape_of(request("ntasks=1 gres=gpu:1 nodelist=a"), request(), GRANT, 0, 0)
        return (*steps, JobStep(b"", "", lay_out(shape, GRANT, steps)))

    assert [step.shares for step in held(*held(*held()))][2] == ()
    assert laid_out("ntasks=1 gres=gpu:1", others=held()) == [("a", 1, (1,), (1,))]


@pytest.mark.parametrize("step", ["ntasks=7", "nodes=3", "nodelist=c", "ntasks=1 cpus-per-task=5"])
def test_a_step_that_could_never_fit_is_refused(step):
    with pytest.raises(Refusal):
        laid_out(step)


@pytest.mark.parametrize(
    ("models", "fits"),
    [
        ("NVIDIA A100-SXM4-80GB", True),
        ("NVIDIA A100 MIG 1g.20gb, NVIDIA A100", True),
        ("NVIDIA A100, Tesla T4", False),
        ("NVIDIA RTX A1000", False),
    ],
)
def test_a_gpu_type_needs_every_gpu_of_the_node_to_be_of_it(models, fits):
    (wanted,) = needs.requirements(None, Request(gpu_type="a100"))
    assert classad.holds(classad.parse(wanted), classad.Ad({"GpuModel": models})) == fits
