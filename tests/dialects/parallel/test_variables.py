"""What a job and its MPI launchers are told about the grant."""

import shutil

import pytest

from tests.cluster import Cluster

AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}


def test_parallel_job_of_bpspool_run_knows_its_grant(cluster):
    code = 'echo $NSLOTS $NHOSTS ${SGE_ROOT-none}; cut -d" " -f2 "$PE_HOSTFILE"'
    done = cluster.bpspool("run", "--slots", 12, "sh", "-c", code, check=True)
    assert done.stdout.split() == ["12", "3", "none", "4", "4", "4"]


def test_users_own_launcher_settings_stand(cluster):
    own = {"HYDRA_BOOTSTRAP": "fork", "OMPI_MCA_orte_default_hostfile": "/mine"}
    code = "echo ${HYDRA_LAUNCHER-unset} $OMPI_MCA_orte_default_hostfile"
    assert cluster.bpspool("run", "sh", "-c", code, env=own).stdout == "unset /mine\n"


def test_job_inside_a_job_is_told_of_its_own_grant(cluster):
    code = 'echo ${NSLOTS-unset}; cut -d: -f2 "$HYDRA_HOST_FILE"'
    done = cluster.bpspool("run", "--slots", 3, "bpspool", "run", "--slots", 1, "sh", "-c", code)
    assert done.stdout.split() == ["unset", "1"]


@pytest.mark.parametrize("mpirun", ["mpirun.openmpi", "mpirun.mpich"])
def test_mpirun_fills_the_grant_on_a_single_machine(tmp_path, mpirun):
    if not shutil.which(mpirun):
        pytest.skip(f"{mpirun} is not installed")
    with Cluster(tmp_path, nodes=0, master_slots=5) as alone:
        code = f"{mpirun} echo rank; bpsh $(getnodes) echo here"
        done = alone.bpspool("run", "--slots", 5, "sh", "-c", code, env=AS_ROOT, check=True)
    assert done.stdout.split() == ["rank"] * 5 + ["here"]


def test_job_of_one_slot_has_host_files_on_the_master_and_on_its_node(cluster):
    show = 'cat "$HYDRA_HOST_FILE" "$OMPI_MCA_orte_default_hostfile"'
    script = f"{show}; perl -e 'system q({show})'"
    done = cluster.bpspool("run", "--slots", 1, "sh", "-c", script, check=True)
    node = done.stdout.partition(":")[0]
    assert node in cluster.nodes
    assert done.stdout == f"{node}:1\n{node} slots=1\n" * 2
