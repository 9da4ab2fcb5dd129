"""What a job or a step was asked to be. It is stored with a job, and anyone may read it."""

import os
import re
from collections.abc import Callable, Iterable

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from nodeagent.protocol.text import printable
from spooler.dialects.options import Given
from spooler.dialects.slurm import hostlist, values
from spooler.dialects.slurm.errors import BAD_USAGE, SlurmError
from spooler.dialects.slurm.words import items
from spooler.model.job import Recipients, TimeWarning

MAIL_TYPES = (
    *("NONE", "BEGIN", "END", "FAIL", "REQUEUE", "ALL", "TIME_LIMIT", "ARRAY_TASKS", "STAGE_OUT"),
    *("INVALID_DEPEND", "TIME_LIMIT_50", "TIME_LIMIT_80", "TIME_LIMIT_90"),
)
_MEMORY = ("mem", "mem-per-cpu", "mem-per-gpu")


class Request(Struct, omit_defaults=True):
    """Most fields are named for their options, and 0 or "" means that one was not given."""

    command: str = ""  # sbatch, salloc or srun; empty for another dialect's job.
    job_name: str = ""
    partition: str = ""
    account: str = ""
    qos: str = ""
    comment: str = ""
    wckey: str = ""
    time: int = 0  # Minutes.
    begin: float = 0
    nice: int = 0
    ntasks: int = 0
    cpus_per_task: int = 0
    nodes: int = 0
    max_nodes: int = 0
    ntasks_per_node: int = 0
    mincpus: int = 0
    exclusive: bool = False
    overcommit: bool = False
    cyclic: bool = False
    mem: int = 0  # Megabytes, like the next three.
    mem_per_cpu: int = 0
    mem_per_gpu: int = 0
    tmp: int = 0
    gpus: int = 0
    gpus_per_node: int = 0
    gpus_per_task: int = 0
    gpu_type: str = ""
    cpus_per_gpu: int = 0
    gres: dict[str, int] = {}  # Other than GPUs.
    licenses: dict[str, int] = {}
    constraint: str = ""
    nodelist: list[str] = []
    exclude: list[str] = []
    array: str = ""
    dependency: str = ""
    kill_on_invalid_dep: bool = False
    requeue: bool = True
    signal: TimeWarning | None = None
    mail_type: list[str] = []
    mail_user: str = ""
    input: bytes = b""
    output: bytes = b""
    error: bytes = b""
    append: bool = False
    chdir: bytes = b""  # Absolute, once the job is submitted.
    script: bytes = b""  # Its path, or srun's or salloc's program.
    reads_login_files: bool = False


_DECODER = msgspec.msgpack.Decoder(Request)


def encode(request: Request) -> bytes:
    return msgspec.msgpack.encode(request)


def decode(stored: bytes) -> Request:
    return _DECODER.decode(stored) if stored else Request()


def lasting(stored: bytes) -> bytes:
    return encode(replace(decode(stored), begin=0))


def take(request: Request, now: float, *sources: Iterable[Given]) -> dict[str, str]:
    """A later source beats an earlier one. Gives each option's last value, a request's or not."""
    chosen: dict[str, Given] = {}
    for source in map(list, sources):
        if memory := {option.name for option in source}.intersection(_MEMORY):
            if len(memory) > 1:
                rivals = "--mem, --mem-per-cpu, and --mem-per-gpu are mutually exclusive."
                raise SlurmError(rivals, cure="give only one of them")
            chosen = {name: option for name, option in chosen.items() if name not in _MEMORY}
        for option in source:
            earlier = chosen.pop(option.name, None)
            if earlier and option.name == "mail-type" and earlier in source:
                option = option._replace(value=f"{earlier.value},{option.value}")
            chosen[option.name] = option
    for name, value, place in chosen.values():
        try:
            if name == "begin":
                request.begin = values.moment(value, now)
            elif name in _READERS:
                setattr(request, name.replace("-", "_"), _READERS[name](value))
            elif name in _SETTERS:
                _SETTERS[name](request, value)
        except ValueError as error:
            raise invalid(name, value, f"{error}", place) from None
    if request.gpus and request.gpus_per_task and not request.ntasks:
        request.ntasks = max(1, request.gpus // request.gpus_per_task)
    return {name: option.value for name, option in chosen.items()}


def invalid(name: str, value: str, cure: str, place: str = "") -> SlurmError:
    hint = f'{place}"--{name}={value[:80]}": {cure}'
    if name in ("ntasks", "cpus-per-task", "ntasks-per-node", "mincpus"):
        return SlurmError(f'Invalid numeric value "{value[:80]}" for --{name}.', cure=hint)
    if name == "nodes":
        return SlurmError(f'"{value[:80]}" is not a valid node count', cure=hint, status=BAD_USAGE)
    return SlurmError(f"Invalid --{name} specification", cure=hint, status=BAD_USAGE)


def _one_of(*choices: str) -> Callable[[str], str]:
    def read(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError(f"bpspool takes only {', '.join(filter(None, choices))}")
        return text.lower()

    return read


def _nodes(request: Request, text: str) -> None:
    least, _, most = text.partition("-")
    request.nodes = values.number(least)
    request.max_nodes = values.number(most or least, request.nodes)


def _gpus(field: str) -> Callable[[Request, str], None]:
    def read(request: Request, text: str) -> None:
        kind, _, count = text.rpartition(":")
        if not re.fullmatch(r"[\w.-]*", kind, re.ASCII):
            raise ValueError("write N, or TYPE:N for one type")
        setattr(request, field, values.number(count, least=0))
        request.gpu_type = kind or request.gpu_type

    return read


def _gres(request: Request, text: str) -> None:
    request.gres = {}
    for item in items(text) if text.lower() != "none" else ():
        name, *rest = re.sub("^gres[:/]", "", item).split(":")
        if not (rest and rest[-1][:1].isdigit() and (len(rest) > 1 or rest[-1].isdigit())):
            rest.append("1")
        if name == "gpu":
            _gpus("gpus_per_node")(request, ":".join(rest))
        elif len(rest) > 1:
            raise ValueError(f"only GPUs have types; write {name}:N, with a whole number")
        else:
            request.gres[printable(name)] = values.number(rest[0], least=0)


def _licenses(text: str) -> dict[str, int]:
    pairs = (item.partition(":") for item in items(text))
    return {printable(name): values.number(count or "1", least=0) for name, _, count in pairs}


def _signal(text: str) -> TimeWarning:
    to_script = text.upper().startswith("B:")
    name, _, seconds = text[2 * to_script :].partition("@")
    to = Recipients.SCRIPT if to_script else Recipients.JOB_STEPS
    return TimeWarning(int(values.signal_number(name)), values.number(seconds or "60", 0), to)


def _mail_types(text: str) -> list[str]:
    """Slurm passes over a word that it does not know, if another is right."""
    if set(MAIL_TYPES).isdisjoint(types := items(printable(text.upper()))):
        raise ValueError("write some of BEGIN, END, FAIL and ALL")
    return types


def _hosts(text: str) -> list[str]:
    if "/" in text:
        raise ValueError("a file of hosts is not read; list the hosts themselves")
    return list(dict.fromkeys(hostlist.expand(printable(text))))


def _distribution(request: Request, text: str) -> None:
    """The parts after a colon concern sockets and cores, of which a node has no layout here."""
    if "pack" in text.lower().split(","):
        raise ValueError("tasks are spread evenly; pack them with --ntasks-per-node")
    request.cyclic = _one_of("block", "cyclic", "*")(re.split("[:,]", text)[0]) == "cyclic"


def _exclusive(text: str) -> bool:
    """Whole nodes are more than `user` or `mcs` asks for. The last three are for variables."""
    kind = _one_of("", "user", "mcs", "exclusive", "oversubscribe", "1", "true", "yes")(text)
    return kind != "oversubscribe"


def _checked(read: Callable[[str], object]) -> Callable[[Request, str], object]:
    return lambda request, text: read(text)


_HINTS = ("nomultithread", "multithread", "compute_bound", "memory_bound")
# Each gives the value of the field that is named for its option.
_READERS: dict[str, Callable[[str], object]] = {
    **dict.fromkeys(("job-name", "partition", "account", "qos", "comment", "wckey"), printable),
    **dict.fromkeys(("constraint", "array", "dependency", "mail-user"), printable),
    **dict.fromkeys(("input", "output", "error", "chdir"), os.fsencode),
    **dict.fromkeys(("ntasks", "cpus-per-task", "ntasks-per-node", "mincpus"), values.number),
    **dict.fromkeys((*_MEMORY, "tmp"), values.megabytes),
    **dict.fromkeys(("nodelist", "exclude"), _hosts),
    **dict.fromkeys(("overcommit", "requeue"), lambda text: True),
    "exclusive": _exclusive,
    "cpus-per-gpu": values.number,
    "time": values.minutes,
    "nice": lambda text: values.number(text or "100", least=-(10**9)),
    "licenses": _licenses,
    "signal": _signal,
    "mail-type": _mail_types,
    "kill-on-invalid-dep": lambda text: _one_of("yes", "no")(text) == "yes",
}
_SETTERS: dict[str, Callable[[Request, str], object]] = {
    **{name: _gpus(name.replace("-", "_")) for name in ("gpus", "gpus-per-node", "gpus-per-task")},
    "gres": _gres,
    "nodes": _nodes,
    "distribution": _distribution,
    "no-requeue": lambda request, text: setattr(request, "requeue", False),
    "open-mode": lambda request, text: setattr(
        request, "append", _one_of("a", "t")(text[:1]) == "a"
    ),
    "time-min": _checked(values.minutes),
    "hint": _checked(_one_of(*_HINTS)),
    "ntasks-per-core": _checked(values.number),
    "threads-per-core": _checked(_one_of("1")),
    "immediate": _checked(_one_of("", "1")),
}
