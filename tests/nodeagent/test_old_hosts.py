"""bpspool runs on RHEL 8's kernel, with a Python that was built against old headers, as conda's."""

import subprocess
from pathlib import Path

from tests.cluster import BPSPOOL, Cluster, eventually, is_running
from tests.faults.jobs import Probe

OLD_PYTHON = """
import os, signal

del os.pidfd_open, os.memfd_create, os.P_PIDFD, signal.pidfd_send_signal
spawn = os.posix_spawn

def without_setsid(*arguments, setsid=False, **options):
    assert not setsid
    return spawn(*arguments, **options)

os.posix_spawn = without_setsid
"""


def test_jobs_run_move_and_outlive_their_agent_without_pidfds_or_fallocate(tmp_path):
    old_kernel = tmp_path / "old_kernel"
    subprocess.run(["cc", Path(__file__).with_name("old_kernel.c"), "-o", old_kernel], check=True)
    (tmp_path / "sitecustomize.py").write_text(OLD_PYTHON)
    cluster = Cluster(tmp_path, nodes=1, wrapper=(old_kernel,))
    cluster.environment["PYTHONPATH"] = str(tmp_path)
    with cluster:
        script = "perl -e 'print q(x) x 3e6' | wc -c; perl -e 'exit 3'"
        done = cluster.run(old_kernel, *BPSPOOL, "run", "sh", "-c", script)
        assert (done.returncode, done.stdout) == (3, "3000000\n")
        assert "node1" in cluster.bpspool("trace", 1).stdout

        job = Probe(cluster, "adopted").started()
        cluster.kill("node1")
        cluster.start_agent("node1")
        cluster.await_nodes()
        job.finish()
        cluster.bpspool("wait", job.id, check=True)

        daemons = [cluster.pid("spooler"), cluster.pid("agent")]
        cluster.run(old_kernel, *BPSPOOL, "down", check=True)
        eventually(lambda: not any(map(is_running, daemons)))
