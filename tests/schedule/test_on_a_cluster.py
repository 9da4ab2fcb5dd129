"""The policy in bpspool.toml reaches the scheduler, and the spooler carries out its decisions."""

from tests.cluster import Cluster, eventually

SETTINGS = """
[policy]
preempt = ["priority"]
grace = 1

[policy.nodes."node[12]"]
attributes = { fast = true }
"""


def test_parallel_job_evicts_just_enough_stubborn_tasks_and_they_run_again(tmp_path):
    qsub, starts = ("qsub", "-cwd", "-o", "/dev/null", "-j", "y"), tmp_path / "starts"
    starts.touch()
    with Cluster(tmp_path, nodes=3, slots=2, settings=SETTINGS) as cluster:
        low = "trap '' TERM; echo $SGE_TASK_ID >>starts; exec tail -f /dev/null"
        cluster.run(*qsub, "-p", "-10", "-t", "1-20", input=low, check=True)
        eventually(lambda: len(starts.read_text().split()) == 6)
        wide = ("-sync", "y", "-pe", "mpi", "4", "-l", "fast=true")
        cluster.run(*qsub, *wide, input="cut -d' ' -f1,2 $PE_HOSTFILE >hosts", check=True)
        assert sorted((tmp_path / "hosts").read_text().splitlines()) == ["node1 2", "node2 2"]
        eventually(lambda: len(starts.read_text().split()) == 10)
        assert set(starts.read_text().split()) == set("123456")
