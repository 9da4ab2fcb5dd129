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


def test_job_of_3_cpus_and_35840_mb_a_node_evicts_each_small_job_once(tmp_path):
    settings = SETTINGS.replace("fast = true", "Memory = 35840")
    starts = tmp_path / "starts"
    starts.touch()
    wide = "universe = parallel", "machine_count = 2", "request_cpus = 3", "request_memory = 35840"
    (tmp_path / "wide").write_text("\n".join((*wide, "executable = /bin/true", "queue")))
    with Cluster(tmp_path, nodes=2, slots=3, settings=settings) as cluster:
        small = "-cwd", "-o", "/dev/null", "-j", "y", "-p", "-10", "-t", "1-9", "-l", "mem_free=8G"
        low = "echo $SGE_TASK_ID >>starts; exec tail -f /dev/null"
        cluster.run("qsub", *small, input=low, check=True)
        eventually(lambda: len(starts.read_text().split()) == 6)
        assert not cluster.run("condor_submit", "wide", check=True).stderr
        cluster.bpspool("wait", 2, check=True)
        eventually(lambda: len(starts.read_text().split()) == 12)
        assert sorted(starts.read_text().split()) == sorted("123456" * 2)
