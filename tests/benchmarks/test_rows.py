"""The benchmark measures what was asked for, and judges it against the right figure."""

from benchmarks.measure import DRIVERS, SCENES
from benchmarks.rows import CLASSIC, LOADED, ROWS, Target, Verdict, judge, plan


def test_every_system_can_measure_its_rows():
    for system, rows in plan([]).items():
        alone = [row.removeprefix(LOADED) for row in rows if ROWS[row].scene not in SCENES]
        assert [row for row in alone if not hasattr(DRIVERS[system], row)] == []


def test_a_row_of_a_scene_brings_the_others():
    rows = [row.name for row in ROWS.values() if row.scene == "agents"]
    assert plan(["agents_return_s"]) == {"bpspool": rows}


def test_a_loaded_row_brings_its_baseline_and_the_backlog():
    rows = ["hop_ms", "backlog_s", "loaded_hop_ms"]
    assert plan(["bpspool", "loaded_hop_ms"]) == {"bpspool": rows}


def test_a_time_is_judged_against_the_quickest_peer():
    results = {"bpspool": {"hop_ms": 20}, "slurm": {"hop_ms": 40}, "htcondor": {"hop_ms": 900}}
    assert judge(Target("hop_ms", 3, CLASSIC), results) == Verdict("hop_ms", "slurm", 2, 3, False)


def test_a_rate_is_better_when_higher():
    results = {"bpspool": {"array_per_s": 500}, "slurm": {"array_per_s": 40}}
    assert judge(Target("array_per_s", 10, CLASSIC), results).met
    assert not judge(Target("array_per_s", 600), results).met


def test_a_target_whose_peers_were_not_measured_has_no_verdict():
    assert judge(Target("hop_ms", 3, CLASSIC), {"bpspool": {"hop_ms": 20}}) is None
