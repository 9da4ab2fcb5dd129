"""A submitter's own word on what moves: the personal rule file, and the environment."""

import os

from nodeagent.protocol.attempt import Rule
from nodeagent.protocol.rule_file import RuleError, parse_rules
from spooler.dialects.call import Call
from spooler.dialects.text import printable
from spooler.model.job import Placement
from spooler.model.refusal import Refusal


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
