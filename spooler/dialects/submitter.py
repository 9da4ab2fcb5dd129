"""What a job takes from whoever submits it: variables, its placement, and rules on what moves."""

import os

from nodeagent.protocol.attempt import Rule
from nodeagent.protocol.rule_file import RuleError, parse_rules
from nodeagent.protocol.text import printable
from spooler.dialects.call import Call
from spooler.dialects.script_text import language_of
from spooler.model.job import Placement
from spooler.model.refusal import Refusal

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


async def start_of_source(call: Call, path: str) -> bytes:
    """The start of a program whose name calls for an interpreter. No other costs a round trip."""
    try:
        return await call.read_part(os.fsencode(path), 0) if language_of(path) else b""
    except OSError:
        return b""


async def user_rules(call: Call) -> tuple[Rule, ...]:
    """Those of ~/.config/bpspool/rules, then those of the file that $BPSPOOL_RULES names."""
    rules = await _read(call, personal_rule_file(call), optional=True)
    if named := call.environment.get(b"BPSPOOL_RULES"):
        rules += await _read(call, named, optional=False)
    return rules


def personal_rule_file(call: Call) -> bytes:
    home = call.environment.get(b"HOME", call.home)
    folder = call.environment.get(b"XDG_CONFIG_HOME") or os.path.join(home, b".config")
    return os.path.join(folder, b"bpspool/rules")


def requested_placement(call: Call) -> Placement | None:
    word = printable(call.environment.get(b"BPSPOOL_PLACEMENT", b""))
    try:
        return Placement(word.lower()) if word else None
    except ValueError:
        raise Refusal(f'BPSPOOL_PLACEMENT is "{word}"; set it to auto, master or node') from None


async def _read(call: Call, path: bytes, optional: bool) -> tuple[Rule, ...]:
    try:
        return parse_rules(await call.read_file(path), printable(path))
    except RuleError as error:
        raise Refusal(str(error)) from None
    except OSError as error:
        if optional and isinstance(error, FileNotFoundError | NotADirectoryError | PermissionError):
            return ()
        raise Refusal(f"{printable(path)}: {error.strerror}; it should hold rules") from None
