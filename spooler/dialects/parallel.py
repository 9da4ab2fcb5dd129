"""Tells a job, and the MPI launchers in it, which nodes it has."""

from spooler.dialects.dialect import Setting

HOST_FILE = "pe_hostfile"


def files(setting: Setting) -> dict[str, bytes]:
    grant = setting.attempt.grant
    if not (grant.environment or grant.slots > 1 or setting.attempt.current.command):
        return {}
    lines = (f"{s.node} {len(s.slots)} {grant.queue}@{s.node} UNDEFINED\n" for s in grant.shares)
    return {HOST_FILE: "".join(lines).encode()}


def variables(setting: Setting) -> dict[bytes, bytes | None]:
    return {b"NODES": ",".join(map(str, setting.node_numbers)).encode()}
