"""What a qstat command line asks to see."""

import os
import re
import shlex
from dataclasses import dataclass, field

from nodeagent.protocol.text import NotText, decode, look_alike
from spooler.dialects.call import Call
from spooler.dialects.gridengine.flags import failure, gather, listed, misuse
from spooler.dialects.gridengine.instances import FILTERS, QueueFilter
from spooler.dialects.gridengine.job_rows import ALL_HOLDS, LIVE
from spooler.dialects.options import Option, by_name

FLAGS = by_name(
    Option("-ext", "", "add the columns of projects and usage"),
    Option("-explain", "a|c|A|E", "as -f, with the reason for a queue's state"),
    Option("-f", "", "list the jobs under their queues"),
    Option("-F", "[resource_list...]", "as -f, with the resources of each queue"),
    Option("-g", "c|d|t", "a line for each cluster queue (c), task (d) or slot (t)"),
    Option("-j", "[job_list...]", "the details of these jobs, or why jobs wait"),
    *FILTERS.values(),
    Option("-ncb", "", "leave core binding out"),
    Option("-ne", "", "with -f, leave out queues that have no job"),
    Option("-pri", "", "add the columns of priority"),
    Option("-r", "", "add what each job asked for"),
    Option("-s", "p|r|s|z|hu|ho|hs|hd|hj|ha|h|a", "only jobs in these states"),
    Option("-t", "", "as -g t, with the columns of tasks"),
    Option("-u", "user_list...", "the jobs of these users, or with '*' everyone's"),
    Option("-urg", "", "add the columns of urgency"),
    Option("-xml", "", "print XML"),
)
_STATE = re.compile(r"h[uosdja]|[prszha]")
_ABBREVIATIONS = {"h": ALL_HOLDS, "a": (*LIVE, *ALL_HOLDS)}


@dataclass
class View:
    given: dict[str, list[str]]  # The arguments of each flag.
    states: frozenset[str] = LIVE
    groups: str = ""
    queues: QueueFilter = field(default_factory=QueueFilter)

    def __contains__(self, flag: str) -> bool:
        return flag in self.given

    def items(self, flag: str) -> list[str]:
        return listed(self.given.get(flag, ()))

    @property
    def full(self) -> bool:
        return "-f" in self or "-F" in self or "-explain" in self

    @property
    def by_slot(self) -> bool:
        return "t" in self.groups or "-t" in self


async def read_view(call: Call) -> View:
    """A flag on the command line takes the place of the same one in ~/.sge_qstat."""
    given = gather("qstat", FLAGS, await _defaults(call)) | gather("qstat", FLAGS, call.arguments)
    view = View(given, groups="".join(given.get("-g", ())), queues=QueueFilter.of(given))
    if wrong := view.groups.strip("cdt"):
        raise failure(f"wrong character '{wrong[0]}' for -g option", "write -g c, -g d or -g t")
    if set("".join(view.items("-explain"))) - set("acAE"):
        raise misuse("qstat", FLAGS, "ERROR! wrong argument to -explain option")
    if "-s" in view:
        text = "".join(view.items("-s"))
        if not text or _STATE.sub("", text):
            raise misuse("qstat", FLAGS, "ERROR! wrong argument to -s option")
        view.states = frozenset(
            state for word in _STATE.findall(text) for state in _ABBREVIATIONS.get(word, (word,))
        )
    return view


async def _defaults(call: Call) -> list[str]:
    path = call.home + b"/.sge_qstat"
    try:
        content = await call.read_file(path)
    except OSError:
        return []
    try:
        words = shlex.split(decode(content), comments=True)
    except NotText as error:
        raise failure(f"{os.fsdecode(path)}: {error}") from None
    except ValueError:
        raise failure(f"{os.fsdecode(path)}: a quote is never closed; add its partner") from None
    if found := look_alike(" ".join(words)):
        raise failure(f"{os.fsdecode(path)}: it has {found}")
    if wrong := next((word for word in words if word[:1] == "-" and word not in FLAGS), None):
        raise failure(f'{os.fsdecode(path)}: invalid option argument "{wrong}"; remove it')
    return words
