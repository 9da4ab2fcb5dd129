"""`bpspool run --detach`, and the verbs that default to the last job."""

import pytest

from tests.cluster import eventually


@pytest.fixture
def detach(cluster, tmp_path):
    def start(script, *options):
        (tmp_path / "job.sh").write_text(script)
        variables = {"XDG_STATE_HOME": str(tmp_path / "state"), "SETTING": "kept"}
        return cluster.bpspool("run", "--detach", *options, "job.sh", cwd=tmp_path, env=variables)

    return start


def test_it_returns_at_once_and_the_verbs_find_the_job(cluster, detach, tmp_path):
    script = 'echo "$SETTING"; cat; until [ -e go ]; do sleep 0.05; done; sort -x >&2; exit 4'
    job = int(detach(script).stdout)
    eventually(lambda: cluster.bpspool("logs").stdout == "kept\n")
    assert cluster.ask("why")["job"]["state"] == "running"
    (tmp_path / "go").touch()
    assert cluster.bpspool("wait", job).returncode == 4
    assert "sort: invalid option" in cluster.bpspool("logs", job).stdout
    assert f"`bpspool logs {job}`" in cluster.bpspool("why").stdout
    assert cluster.ask("trace")["job"] == job
    assert cluster.bpspool("usage").stdout.split()[2:5] == ["SLOT_TIME", "CPU_TIME", "PEAK_MEMORY"]
    (log,) = (tmp_path / "state/bpspool/logs").iterdir()
    assert log.stat().st_mode & 0o077 == 0


def test_what_the_script_leaves_running_goes_on(cluster, detach, tmp_path):
    job = int(detach("{ until [ -e go ]; do sleep 0.05; done; echo late; } &").stdout)
    eventually(lambda: "goes on" in cluster.bpspool("logs", job).stdout)
    (tmp_path / "go").touch()
    assert cluster.bpspool("logs", "-f", job).stdout.endswith("late\n")


def test_refusal_reaches_the_caller_and_leaves_no_log(detach, tmp_path):
    done = detach("true", "--slots", 2, "--max-slots", 2)
    assert (done.returncode, done.stdout) == (1, "")
    assert "--max-slots is for an elastic job" in done.stderr
    assert not list((tmp_path / "state/bpspool/logs").iterdir())


def test_job_that_cannot_start_says_so_and_can_be_cancelled(cluster, detach):
    done = detach("true", "--slots", 999)
    job = int(done.stdout)
    assert f"job {job} waits: " in done.stderr
    cluster.bpspool("cancel", job, check=True)
    assert cluster.bpspool("wait", job).returncode != 0


def test_usage_of_a_running_job_counts_its_ended_and_its_running_programs(
    cluster, detach, tmp_path
):
    burn = "perl -e '1 until (times)[0] + (times)[1] > 0.35; %s'"
    stay = 'open my $f, ">", "burnt"; select undef, undef, undef, 0.05 until -e "go"'
    job = int(detach(f"{burn % ''}; {burn % stay}", "--slots", 1).stdout)  # So on one node.
    try:
        eventually((tmp_path / "burnt").exists)
        usage = cluster.ask("usage", job)
        assert usage["cpu_seconds"] >= 0.6
        assert usage["attempts"] == 1 and usage["slot_seconds"] > 0 and usage["peak_memory"] > 0
    finally:
        (tmp_path / "go").touch()
