"""qselect: prints the ids of the jobs that meet some conditions."""

from collections.abc import Callable

from spooler.dialects.call import Call
from spooler.dialects.pacing import LINES, write
from spooler.dialects.pbs.entries import JobEntry, entry_of
from spooler.dialects.pbs.words import options_of
from spooler.model.refusal import Refusal

_TESTS: dict[str, Callable[[JobEntry, str], bool]] = {
    "A": lambda entry, value: entry.job.spec.account == value,
    "h": lambda entry, value: set(value) == ({hold[0] for hold in entry.job.holds} or {"n"}),
    "N": lambda entry, value: entry.job.spec.name == value,
    "q": lambda entry, value: value.partition("@")[0] in ("", entry.queue),
    "s": lambda entry, value: entry.state in value.upper(),
    "u": lambda entry, value: entry.job.owner.name in [u.split("@")[0] for u in value.split(",")],
}


async def qselect(call: Call) -> int:
    options, operands = options_of(call.arguments, "".join(f"{letter}:" for letter in _TESTS))
    if operands:
        raise Refusal(f'"{operands[0]}" is not an option; qselect takes only options')
    entries = (entry_of(call, job) for job in list(call.state.jobs.values()) if not job.ended)
    chosen = (e for e in entries if all(_TESTS[letter](e, value) for letter, value, _ in options))
    await write(call, (f"{entry.id}\n" for entry in chosen), LINES)
    return 0
