"""What a job takes from the environment of whoever submits it."""

from spooler.dialects.call import Call

DEFAULT_PATH = b"/usr/local/bin:/bin:/usr/bin"
_OF_A_GRANT = (b"CUDA_VISIBLE_DEVICES", b"NODES", b"PE", b"PE_HOSTFILE", b"TMP", b"TMPDIR")


def login_variables(call: Call) -> dict[bytes, bytes]:
    """Those that every job has."""
    user = call.user.name.encode()
    return {
        b"PATH": DEFAULT_PATH,
        b"HOME": call.home,
        b"USER": user,
        b"LOGNAME": user,
        b"SHELL": call.shell,
    }


def own_variables(call: Call) -> dict[bytes, bytes]:
    """For -V: all but those that describe the job that the caller is in."""
    variables = call.environment.copy()
    if call.inside:
        threads = variables.get(b"OMP_NUM_THREADS")
        if any(threads == b"%d" % len(share.slots) for share in call.inside.grant.shares):
            del variables[b"OMP_NUM_THREADS"]
        for name in _OF_A_GRANT:
            variables.pop(name, None)
    return variables
