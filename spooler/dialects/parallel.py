"""Tells a job, and the MPI launchers in it, which nodes it has."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from nodeagent.protocol import host_files
from spooler.dialects.dialect import Setting

HOST_FILE = "pe_hostfile"
STAND_INS = "remote-shells"  # The folder of rsh and ssh, in an agent's directory.
LAUNCHER = "bpspool-rsh"
# These three names mark a variable as an outer job's, which came along with its environment.
_OURS = re.compile(f"/({LAUNCHER}|{host_files.OPEN_MPI}|{host_files.HYDRA})".encode())


class Choice(NamedTuple):
    """Variables that are set together, unless the user has set one of them or a rival."""

    values: dict[bytes, bytes]
    rivals: tuple[bytes, ...] = ()


def is_parallel(setting: Setting) -> bool:
    return bool(setting.attempt.grant.environment) or setting.attempt.grant.slots > 1


def files(setting: Setting) -> dict[str, bytes]:
    grant = setting.attempt.grant
    rows = [(share.node, len(share.slots)) for share in grant.shares]
    made = host_files.contents(rows) if rows and not host_files.are_kept(grant.shares) else {}
    if is_parallel(setting) or setting.attempt.current.command:
        lines = (f"{node} {slots} {grant.queue}@{node} UNDEFINED\n" for node, slots in rows)
        made[HOST_FILE] = "".join(lines).encode()
    return made


def commands(setting: Setting) -> list[bytes]:
    """What goes on PATH, before the user's own folders."""
    return [_stand_ins(setting)] if is_parallel(setting) else []


def variables(setting: Setting) -> dict[bytes, bytes | None]:
    """None removes a variable."""
    given = dict(entry.partition(b"=")[::2] for entry in setting.payload.environment)
    changes = _description(setting, nested=b"BPSPOOL_ATTEMPT" in given)
    for choice in _choices(setting):
        inherited = any(_OURS.search(given[name]) for name in choice.values if name in given)
        users = (*choice.rivals, *(() if inherited else choice.values))
        if setting.attempt.grant.shares and given.keys().isdisjoint(users):
            changes.update(choice.values)
        elif inherited:
            changes.update(dict.fromkeys(choice.values))
    return changes


def _description(setting: Setting, nested: bool) -> dict[bytes, bytes | None]:
    grant = setting.attempt.grant
    nodes = ",".join(map(str, setting.node_numbers)).encode()
    parallel = {
        b"NSLOTS": b"%d" % grant.slots,
        b"NHOSTS": b"%d" % len(grant.shares),
        b"PE": grant.environment.encode(),
        b"PE_HOSTFILE": _file(setting, HOST_FILE),
    }
    if is_parallel(setting):
        return {b"NODES": nodes, **parallel}
    return {b"NODES": nodes, **dict.fromkeys(parallel if nested else ())}


def _choices(setting: Setting) -> Iterator[Choice]:
    launcher = _stand_ins(setting) + b"/" + LAUNCHER.encode()
    hosts = _hosts(setting, host_files.OPEN_MPI)
    # The launcher's path differs between hosts. So Open MPI's daemons must not start each other,
    # and need a second choice, as they insist on finding one.
    launchers = launcher + b":/bin/false"

    # Open MPI 4. A laptop's `-np 8` runs in any grant, and a share's affinity replaces binding.
    yield Choice({b"OMPI_MCA_orte_default_hostfile": hosts}, (b"OMPI_MCA_orte_default_dash_host",))
    yield Choice(
        {b"OMPI_MCA_plm_rsh_agent": launchers, b"OMPI_MCA_plm_rsh_no_tree_spawn": b"1"},
        (b"OMPI_MCA_orte_rsh_agent",),
    )
    yield Choice(
        {b"OMPI_MCA_rmaps_base_oversubscribe": b"1"}, (b"OMPI_MCA_rmaps_base_no_oversubscribe",)
    )
    yield Choice({b"OMPI_MCA_hwloc_base_binding_policy": b"none"})

    # Open MPI 5, whose launcher is PRRTE.
    yield Choice({b"PRTE_MCA_prte_default_hostfile": hosts}, (b"PRTE_MCA_prte_default_dash_host",))
    yield Choice({b"PRTE_MCA_plm_ssh_agent": launchers, b"PRTE_MCA_plm_ssh_no_tree_spawn": b"1"})
    yield Choice({b"PRTE_MCA_rmaps_default_mapping_policy": b"slot:oversubscribe"})
    yield Choice({b"PRTE_MCA_hwloc_default_binding_policy": b"none"})

    # MPICH, whose launcher is Hydra.
    yield Choice({b"HYDRA_HOST_FILE": _hosts(setting, host_files.HYDRA)})
    yield Choice(
        {b"HYDRA_LAUNCHER": b"rsh", b"HYDRA_LAUNCHER_EXEC": launcher},
        (b"HYDRA_BOOTSTRAP", b"HYDRA_BOOTSTRAP_EXEC"),
    )

    # UCX takes nodes with one kernel for one host, though containers share no memory.
    boots = [agent.boot for agent in setting.agents if agent.boot]
    share_a_kernel = len(set(boots)) < len(boots)
    if share_a_kernel:
        yield Choice({b"UCX_TLS": b"^sm"})
    if share_a_kernel or any(agent.machine.slots > agent.machine.cpus for agent in setting.agents):
        yield Choice({b"OMPI_MCA_mpi_yield_when_idle": b"1"})


def _stand_ins(setting: Setting) -> bytes:
    return setting.agent_directory + b"/" + STAND_INS.encode()


def _file(setting: Setting, name: str) -> bytes:
    return setting.scratch + b"/" + name.encode()


def _hosts(setting: Setting, name: str) -> bytes:
    shares = setting.attempt.grant.shares
    if not host_files.are_kept(shares):
        return _file(setting, name)
    return setting.agent_directory + f"/{host_files.kept_folder(shares[0].node)}/{name}".encode()
