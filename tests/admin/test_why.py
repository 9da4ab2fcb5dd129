"""`bpspool why` names the program that a failure came from."""

import pytest

BAD = "perl -e 'exit 3'"
QSUB = ("qsub", "-cwd", "-sync", "y")


def reason(cluster, folder, text, command=("bpspool", "run"), **options):
    (folder / "job.sh").write_text(text + "\n")
    assert cluster.run(*command, "job.sh", cwd=folder, **options).returncode
    (found,) = cluster.ask("why", cluster.ask("jobs", "--all")[-1]["id"])["reasons"]
    return found


@pytest.mark.parametrize(
    "text",
    [
        f"set -e; grep -q x /dev/null || true; {BAD}; echo never",
        f"set -e; trap 'rm -f litter; cat /dev/null' EXIT; {BAD}",
        f"{BAD}; status=$?; sort /dev/null; exit $status",
        f"{BAD} || {{ date; exit 1; }}",
        f"set -o pipefail; {BAD} | sort | grep -c x | cat; exit 3",
        f"set -e; x=$(cd /; {BAD}; exit); echo never",
        f"printf 'all:\\n\\t%s\\n' \"{BAD}\" > Makefile; make",
        f"exec {BAD}",
    ],
)
def test_it_names_the_program_its_status_and_its_node(cluster, tmp_path, text):
    first = reason(cluster, tmp_path, text)["details"][0]
    assert f"`{BAD}` ended with status 3 on node" in first


def test_what_it_only_infers_is_not_stated_as_fact(cluster, tmp_path):
    passed_on = reason(cluster, tmp_path, f"set -e; {BAD}; echo never")["details"]
    assert passed_on[0].startswith("probably because `perl")
    passed_over = reason(cluster, tmp_path, f"{BAD} || true; exit 4")["details"]
    assert passed_over[0].endswith("which may or may not have mattered")
    assert "job.sh` ended with status 4" in passed_over[1]


@pytest.mark.parametrize(
    "text",
    [
        "grep -q x /dev/null; cat /dev/null; exit 1",
        "grep -q x /dev/null; exit 4",
        "perl -e 'exit 1' || true; sort /dev/null; exit 1",
        "yes | head -1; exit 1",
        "perl -e 'exit 1'; no-such-program",
    ],
)
def test_a_failure_that_the_script_passed_over_is_not_blamed(cluster, tmp_path, text):
    (only,) = reason(cluster, tmp_path, text)["details"]
    assert "job.sh` ended with status" in only


def test_a_stored_script_goes_by_its_jobs_name(cluster, tmp_path):
    (only,) = reason(cluster, tmp_path, "exit 4", QSUB)["details"]
    assert " job.sh` ended with status 4" in only


def test_it_names_the_signal(cluster, tmp_path):
    found = reason(cluster, tmp_path, "set -e; perl -e 'kill KILL => $$'; echo never")
    assert "was killed by signal 9" in found["details"][0]


def test_a_job_without_a_trace_is_named_with_its_node(cluster, tmp_path):
    found = reason(cluster, tmp_path, BAD, QSUB, env={"BPSPOOL_PLACEMENT": "node"})
    assert found["details"][0].startswith("job.sh ended with status 3 on node")


@pytest.mark.parametrize(
    ("command", "has_log"),
    [
        (("bpspool", "run"), False),
        ((*QSUB, "-j", "y", "-o", "/dev/null"), False),
        (QSUB, True),
    ],
)
def test_it_points_only_to_a_log_that_exists(cluster, tmp_path, command, has_log):
    assert ("bpspool logs" in reason(cluster, tmp_path, BAD, command)["cure"]) == has_log
