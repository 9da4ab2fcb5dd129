"""What needs separate hosts or separate users: real MPI, root@ scripts, and staging."""

import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from tests.testbed import obstacle

HERE = Path(__file__).parent
REPOSITORY = HERE.parents[2]
FILES = (HERE / "ranks.c", *(REPOSITORY / "conf/examples").glob("stage*"))
PRELUDE = """
set -e
bpspool link /run/commands; PATH=/run/commands:$PATH
qsub() { as-user alice qsub -cwd -j y -o out "$@" >/dev/null; }
define() { qconf -Ap $1 >&2; qconf -aattr queue pe_list $1 all.q >&2; }
tar -xf -
"""

pytestmark = pytest.mark.skipif(bool(obstacle()), reason=obstacle())


def on_testbed(script):
    """Runs as root in alice's home, with FILES. Returns the output's parts between `--` lines."""
    names = [word for path in FILES for word in ("-C", path.parent, path.name)]
    archive = subprocess.check_output(["tar", "--mode=a+rX", "-cf", "-", *names])
    command = ["timeout", "-sKILL", "180", "bash", "-c", PRELUDE + script]
    argv = [REPOSITORY / "scripts/testbed", "--root", "--", *command]
    done = subprocess.run(argv, input=archive, capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()
    return [part.split() for part in done.stdout.decode().split("--\n")]


@pytest.mark.parametrize("mpi", ["openmpi", "mpich"])
def test_unchanged_mpirun_runs_in_the_grant_and_ends_with_it(mpi):
    if not shutil.which(f"mpicc.{mpi}"):
        pytest.skip(f"{mpi} is not installed")
    by_qsub, by_run, four, one, left = on_testbed(f"""
        mpicc.{mpi} -o ranks ranks.c
        as-user alice bpsh 0 sh -c 'seq 50 | xargs -n1 true'  # Real nodes differ in their pids.
        echo mpirun.{mpi} ./ranks | qsub -sync y -pe mpi 12
        grep -v "Warning: setpgid" out; rm out; echo --  # Open MPI races with its own child.
        as-user alice bpspool run --slots 12 mpirun.{mpi} ./ranks; echo --
        as-user alice bpspool run --slots 12 mpirun.{mpi} -np 4 ./ranks; echo --
        as-user alice bpspool run mpirun.{mpi} -np 1 ./ranks; echo --
        for again in $(seq 5); do  # MPI_Finalize has a race.
            as-user alice bpspool run --slots 12 mpirun.{mpi} ./ranks >/dev/null
        done
        as-user alice touch out
        echo mpirun.{mpi} ./ranks hold | qsub -pe mpi 12
        head -n 12 >/dev/null < <(tail -n +1 -f out)
        qdel 11 >&2; bpspool wait 11 || true
        ps -o comm= -u alice || true
    """)
    assert Counter(by_qsub) == Counter(by_run) == {f"node{n}:66": 4 for n in (1, 2, 3)}
    assert [(rank[:4], rank[5:]) for rank in four + one] == [("node", ":6")] * 4 + [("node", ":0")]
    assert set(left) <= {"warden"}  # One may still be removing the job's TMPDIR.


def test_root_script_reaches_nodes_as_root_and_its_owner_cannot_steer_it():
    start, job, steered, prolog = on_testbed(r"""
        cat >/tmp/start <<'END'
#!/bin/bash
id -un; pwd; echo ${MINE-unset}
bpsh -sp $(getnodes) id -un
bpcp /tmp/start 1:/tmp/copy && bpsh 1 stat -c %U /tmp/copy
echo FROM_ROOT=handed >>$BPSPOOL_EXPORTS
END
        printf '#!/bin/sh\n[ $(id -u) != 0 ] || touch /tmp/steered\n' >bpsh
        chmod 755 /tmp/start bpsh; cp bpsh id-trap
        printf '%s\n' 'pe_name admin' 'slots 99' 'allocation_rule 4' \
            'start_proc_args root@/tmp/start' 'stop_proc_args root@/tmp/start' >admin
        define admin
        qsub -sync y -pe admin 12 -v MINE=1,PATH=$PWD:/usr/bin,BASH_ENV=$PWD/id-trap \
            -v BPSPOOL_EXPORTS=/tmp/steered,BPSPOOL_AGENT=$PWD,PYTHONPATH=$PWD \
            <<<'echo --; echo $FROM_ROOT; bpsh 0 id -un; echo --'
        head -n 11 out; ls /tmp | grep steered || true; echo --

        printf '#!/bin/sh\necho "$0 $1 $JOB_ID $SGE_ROOT $NSLOTS" >/tmp/seen\n' >/tmp/prolog
        chmod 755 /tmp/prolog
        qconf -mattr queue prolog 'root@/tmp/prolog $sge_root' all.q >&2
        as-user alice env JOB_ID=mine SGE_ROOT=mine NSLOTS=mine bpspool run true; cat /tmp/seen
    """)
    assert start == ["root", "/", "unset", "0:", "root", "1:", "root", "2:", "root", "root"]
    assert (job, steered) == (["handed", "alice"], [])
    assert prolog == ["/tmp/prolog", "/var/lib/cluster/bpspool/agent/gridengine"]


def test_example_stages_data_to_each_node_and_removes_it():
    seen, left, trial = on_testbed(r"""
        sed -i "s|/etc/bpspool/scripts|$PWD|" stage; define stage
        sed -i "s|/scratch|/tmp/own|" stage.sh
        echo 'local = ["/tmp/own"]' >>$BPSPOOL_HOME/bpspool.toml; bpspool reload
        install -d -m 1777 /tmp/own
        for node in node1 node2 node3; do on $node install -d -m 1777 /tmp/own; done
        mkdir -p data/deep; echo payload >data/deep/file
        qsub -sync y -pe stage 12 -v STAGE_IN=data <<<'bpsh -sp 0-2 cat $STAGED/deep/file >seen
            perl -pe 1 $STAGED/deep/file >>seen'
        cat seen; echo --
        for node in node1 node2 node3; do on $node ls -A /tmp/own; done; echo --
        bpspool pe test stage | tail -n 1
    """)
    assert seen == ["0:", "payload", "1:", "payload", "2:", "payload", "payload"]
    assert (left, trial) == ([], ["stage", "works"])
