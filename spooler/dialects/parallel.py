"""Tells a job, and the MPI launchers in it, which nodes it has."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from nodeagent.protocol import host_files
from spooler.dialects.dialect import LaunchContext

HOST_FILE = "pe_hostfile"
STAND_INS = "remote-shells"  # The folder of rsh and ssh, in an agent's directory.
LAUNCHER = "bpspool-rsh"
# These three names mark a variable as an outer job's, which came along with its environment.
_OURS = re.compile(f"/({LAUNCHER}|{host_files.OPEN_MPI}|{host_files.HYDRA})".encode())


class VariableGroup(NamedTuple):
    """Variables that are set together, unless the user has set one of them or a rival."""

    values: dict[bytes, bytes]
    rivals: tuple[bytes, ...] = ()


class Setting(NamedTuple):
    """All of an attempt that decides the launchers' variables."""

    stand_ins: bytes
    host_folder: bytes
    has_nodes: bool
    share_a_kernel: bool
    is_overbooked: bool  # A node has more slots than CPUs.


def is_parallel(context: LaunchContext) -> bool:
    return bool(context.attempt.grant.environment) or context.attempt.grant.slots > 1


def files(context: LaunchContext) -> dict[str, bytes]:
    grant, rows = context.attempt.grant, context.slots_by_node
    made = host_files.contents(rows) if rows and not _has_kept_files(context) else {}
    if is_parallel(context) or context.attempt.current.command:
        lines = (f"{node} {slots} {grant.queue}@{node} UNDEFINED\n" for node, slots in rows)
        made[HOST_FILE] = "".join(lines).encode()
    return made


def commands(context: LaunchContext) -> list[bytes]:
    """What goes on PATH, before the user's own folders."""
    return [_stand_ins(context)] if is_parallel(context) or context.attempt.elastic else []


def variables(context: LaunchContext) -> dict[bytes, bytes | None]:
    """None removes a variable."""
    environment = context.payload.environment
    given = _by_name(environment)
    changes = _description(context, nested=b"BPSPOOL_ATTEMPT" in given)
    if (elastic := context.attempt.elastic) or b"BPSPOOL_SLOTS" in given:
        changes[b"BPSPOOL_SLOTS"] = b"%d" % elastic.slots if elastic else None
    return changes | _for_launchers(environment, _setting(context))


@lru_cache(maxsize=16)
def _by_name(environment: tuple[bytes, ...]) -> Mapping[bytes, bytes]:
    return dict(entry.partition(b"=")[::2] for entry in environment)


@lru_cache(maxsize=64)
def _for_launchers(environment: tuple[bytes, ...], setting: Setting) -> dict[bytes, bytes | None]:
    """An array's tasks on one node all get the same."""
    given = _by_name(environment)
    changes: dict[bytes, bytes | None] = {}
    for choice in _choices(setting):
        inherited = any(_OURS.search(given[name]) for name in choice.values if name in given)
        users = (*choice.rivals, *(() if inherited else choice.values))
        if setting.has_nodes and given.keys().isdisjoint(users):
            changes.update(choice.values)
        elif inherited:
            changes.update(dict.fromkeys(choice.values))
    return changes


def _description(context: LaunchContext, nested: bool) -> dict[bytes, bytes | None]:
    grant = context.attempt.grant
    nodes = ",".join(map(str, context.node_numbers)).encode()
    parallel = {
        b"NSLOTS": b"%d" % grant.slots,
        b"NHOSTS": b"%d" % len(grant.shares),
        b"PE": grant.environment.encode(),
        b"PE_HOSTFILE": _file(context, HOST_FILE),
    }
    if is_parallel(context):
        return {b"NODES": nodes, **parallel}
    return {b"NODES": nodes, **dict.fromkeys(parallel if nested else ())}


def _setting(context: LaunchContext) -> Setting:
    boots = [agent.boot for agent in context.agents if agent.boot]
    return Setting(
        _stand_ins(context),
        _host_folder(context),
        has_nodes=bool(context.slots_by_node),
        share_a_kernel=len(set(boots)) < len(boots),
        is_overbooked=any(agent.machine.slots > agent.machine.cpus for agent in context.agents),
    )


def _choices(setting: Setting) -> Iterator[VariableGroup]:
    launcher = setting.stand_ins + b"/" + LAUNCHER.encode()
    hosts = setting.host_folder + b"/" + host_files.OPEN_MPI.encode()
    # The launcher's path differs between hosts. So Open MPI's daemons must not start each other,
    # and need a second choice, as they insist on finding one.
    launchers = launcher + b":/bin/false"

    # Open MPI 4. A laptop's `-np 8` runs in any grant, and a share's affinity replaces binding.
    yield VariableGroup(
        {b"OMPI_MCA_orte_default_hostfile": hosts}, (b"OMPI_MCA_orte_default_dash_host",)
    )
    yield VariableGroup(
        {b"OMPI_MCA_plm_rsh_agent": launchers, b"OMPI_MCA_plm_rsh_no_tree_spawn": b"1"},
        (b"OMPI_MCA_orte_rsh_agent",),
    )
    yield VariableGroup(
        {b"OMPI_MCA_rmaps_base_oversubscribe": b"1"}, (b"OMPI_MCA_rmaps_base_no_oversubscribe",)
    )
    yield VariableGroup({b"OMPI_MCA_hwloc_base_binding_policy": b"none"})

    # Open MPI 5, whose launcher is PRRTE.
    yield VariableGroup(
        {b"PRTE_MCA_prte_default_hostfile": hosts}, (b"PRTE_MCA_prte_default_dash_host",)
    )
    yield VariableGroup(
        {b"PRTE_MCA_plm_ssh_agent": launchers, b"PRTE_MCA_plm_ssh_no_tree_spawn": b"1"}
    )
    yield VariableGroup({b"PRTE_MCA_rmaps_default_mapping_policy": b"slot:oversubscribe"})
    yield VariableGroup({b"PRTE_MCA_hwloc_default_binding_policy": b"none"})

    yield VariableGroup({b"PRTE_MCA_prte_silence_shared_fs": b"1"})

    # MPICH, whose launcher is Hydra.
    yield VariableGroup(
        {b"HYDRA_HOST_FILE": setting.host_folder + b"/" + host_files.HYDRA.encode()}
    )
    yield VariableGroup(
        {b"HYDRA_LAUNCHER": b"rsh", b"HYDRA_LAUNCHER_EXEC": launcher},
        (b"HYDRA_BOOTSTRAP", b"HYDRA_BOOTSTRAP_EXEC"),
    )

    # Intel MPI has Hydra too. Seeing PE_HOSTFILE, it would give the launcher qrsh's options.
    yield VariableGroup(
        {b"I_MPI_HYDRA_BOOTSTRAP": b"rsh", b"I_MPI_HYDRA_BOOTSTRAP_EXEC": launcher},
        (b"HYDRA_BOOTSTRAP", b"HYDRA_BOOTSTRAP_EXEC"),
    )

    # UCX takes nodes with one kernel for one host, though containers share no memory.
    if setting.share_a_kernel:
        yield VariableGroup({b"UCX_TLS": b"^sm"})
    if setting.share_a_kernel or setting.is_overbooked:
        yield VariableGroup({b"OMPI_MCA_mpi_yield_when_idle": b"1"})


def _stand_ins(context: LaunchContext) -> bytes:
    return context.agent_directory + b"/" + STAND_INS.encode()


def _file(context: LaunchContext, name: str) -> bytes:
    return context.scratch + b"/" + name.encode()


def _has_kept_files(context: LaunchContext) -> bool:
    return host_files.are_kept(context.attempt.grant.shares) and not context.attempt.elastic


def _host_folder(context: LaunchContext) -> bytes:
    shares = context.attempt.grant.shares
    if not _has_kept_files(context):
        return context.scratch
    return context.agent_directory + f"/{host_files.kept_folder(shares[0].node)}".encode()
