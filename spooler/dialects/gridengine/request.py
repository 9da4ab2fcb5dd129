"""A job's options as they were given: what `qstat -j` shows and `qalter` changes."""

import json

import msgspec
from msgspec import Struct
from msgspec.structs import replace

Pairs = tuple[tuple[str, str], ...]
NO_MAXIMUM = 9_999_999  # The top of an open range of slots, as Grid Engine prints it.


class Request(Struct, omit_defaults=True):
    """Anyone may read it, so it holds no variable's value.

    Texts keep every byte, as `os.fsdecode` gives them: pass them through `printable` to show them.
    """

    program: str = ""  # The script's path as typed, STDIN, or the command of `-b y`.
    arguments: tuple[str, ...] = ()
    submit_host: str = ""
    submit_directory: str = ""
    home: str = ""
    login_shell: str = ""

    name: str = ""  # -N
    account: str = ""  # -A
    project: str = ""  # -P
    binary: bool = False  # -b
    through_shell: bool = True  # -shell
    interpreter: str = ""  # -S
    directory: str = ""  # -cwd or -wd, made absolute; empty for the home directory.
    stdin: str = ""  # -i
    stdout: str = ""  # -o
    stderr: str = ""  # -e
    merge: bool = False  # -j
    variables: tuple[str, ...] = ()  # The names that -v gave.
    all_variables: bool = False  # -V
    context: Pairs = ()  # -ac, -dc, -sc

    hard_resources: Pairs = ()  # -l; once submitted, by full name and with times in seconds.
    soft_resources: Pairs = ()
    hard_queues: tuple[str, ...] = ()  # -q
    soft_queues: tuple[str, ...] = ()
    environment: str = ""  # -pe
    slots: tuple[int, int] = (1, 1)
    tasks: tuple[int, int, int] | None = None  # -t: first, last and step.
    max_running: int = 0  # -tc
    hold_jid: tuple[str, ...] = ()
    hold_tree: tuple[str, ...] = ()
    hold_jid_ad: tuple[str, ...] = ()
    start_time: float = 0  # -a
    priority: int = 0  # -p
    reserve: bool = False  # -R
    rerunnable: bool | None = None  # -r
    immediate: bool = False  # -now
    notify: bool = False  # -notify
    mail_options: str = ""  # -m: letters of "beasn".
    mail_list: tuple[str, ...] = ()  # -M
    ends_on_error: bool = False  # From DRMAA, whose callers would wait for ever on the state Eqw.

    @property
    def slot_range(self) -> str:
        least, most = self.slots
        return str(least) if least == most else f"{least}-{most}"


def encode(request: Request) -> bytes:
    # Unlike msgspec's own encoders, json carries the surrogates that stand for undecodable bytes.
    return json.dumps(msgspec.to_builtins(request), separators=(",", ":")).encode()


def decode(dialect: str, stored: bytes) -> Request:
    """`decode(job.spec.dialect, call.request(job))`. A job of another dialect has no options."""
    if dialect != "gridengine" or not stored:
        return Request()
    return msgspec.convert(json.loads(stored), Request)


def lasting(stored: bytes) -> bytes:
    """Without when and where it was submitted."""
    request = decode("gridengine", stored)
    return encode(replace(request, submit_host="", start_time=0, priority=0))
