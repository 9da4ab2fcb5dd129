"""Each dialect's listings tell what a job has used while it still runs."""

import re

from tests.cluster import eventually

CONDOR_CPU = "RemoteUserCpu+RemoteSysCpu"
BUSY = """perl -e 'vec($x, 60 << 20, 8) = 1; $x =~ tr/\\0/x/;
1 until (times)[0] + (times)[1] > 1.05;
open F, ">used"; sleep 600'; true"""


def test_a_moved_programs_time_and_memory_show_while_it_runs(cluster, tmp_path):
    def said(*argv):
        return cluster.run(*argv, cwd=tmp_path, check=True).stdout

    for dialect in ("pbs", "slurm"):
        cluster.bpspool("link", tmp_path / dialect, "--dialect", dialect, check=True)
    job = cluster.run("qsub", "-terse", "-cwd", cwd=tmp_path, input=BUSY, check=True).stdout.strip()
    eventually((tmp_path / "used").exists)

    assert re.search(r"cpu=00:00:01, .* maxvmem=6\d\.\d+M", said("qstat", "-j", job))
    assert " 0:00:00:01 " in said("qstat", "-ext")
    assert re.search(r"cput = 00:00:01\n.*mem = 6\d{4}kb", said(tmp_path / "pbs/qstat", "-f", job))
    assert " 00:00:01 R " in said(tmp_path / "pbs/qstat", job)
    seconds, megabytes = said("condor_q", job, "-af", CONDOR_CPU, "MemoryUsage").split()
    assert (int(float(seconds)), int(megabytes) // 10) == (1, 6)
    assert re.search(r" R  0   6\d\.\d ", said("condor_q", job, "-nobatch"))
    accounts = said(tmp_path / "slurm/sacct", "-nPj", job, "-oTotalCPU,MaxRSS")
    assert accounts.startswith("00:01.")
    said("qdel", job)
