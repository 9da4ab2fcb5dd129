"""`bpspool trace` and `bpspool advise` on a real cluster."""

import pytest

from tests.cluster import Cluster

SCRIPT = """#!/bin/sh
seq 3 | sort -r
cat /no/such/file
awk 'BEGIN { print "done" }'
"""


@pytest.fixture(scope="module")
def traced(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("traced"), nodes=1) as cluster:
        (cluster.folder / "job.sh").write_text(SCRIPT)
        cluster.bpspool("run", "--move", "awk", "./job.sh", check=True)
        yield cluster


def test_json_tells_where_each_program_ran_and_how_it_ended(traced):
    programs = {each["argv"][0]: each for each in traced.ask("trace", 1)["programs"]}
    sort, cat, awk = programs["sort"], programs["cat"], programs["awk"]
    assert (sort["host"], sort["moved"], sort["status"]) == ("node1", True, 0)
    assert sort["peak_memory"] > 0
    assert (cat["moved"], cat["status"]) == (False, 1)
    assert (awk["moved"], awk["reason"]) == (True, "move rule (--move)")
    assert all(each["seconds"] is not None for each in programs.values())


def test_table_and_timeline_name_the_node(traced):
    assert "2 moved (2 to node1)" in traced.bpspool("trace", 1, check=True).stdout
    assert "<h2>node1 slot " in traced.bpspool("trace", 1, "--html", check=True).stdout


@pytest.mark.parametrize("arguments", [[99], ["x"], [10**30], [1, "--json", "--html"]])
def test_bad_request_gets_one_line(traced, arguments):
    done = traced.bpspool("trace", *arguments)
    assert done.returncode != 0
    assert (done.stdout, done.stderr.count("\n")) == ("", 1)


def test_advice_on_a_light_job_is_to_change_nothing(traced):
    advice = traced.bpspool("advise", check=True).stdout
    assert advice == "# Traces read: 1.\n# No rule needs to change.\n"
