"""Turns a DRMAA job template into the order that qsub would build."""

import os
import re
from collections import defaultdict
from datetime import UTC, datetime, timedelta, timezone

from msgspec.structs import replace

from spooler.dialects.call import Call
from spooler.dialects.gridengine import directives
from spooler.dialects.gridengine.errors import Rejection
from spooler.dialects.gridengine.options import OPTIONS, Choice, Order
from spooler.dialects.gridengine.order import OptionReader, build, gather
from spooler.dialects.gridengine.payload import origin

Template = dict[str, list[str]]  # By each attribute's name, less its `drmaa_`.

_PATHS = {"input_path": "-i", "output_path": "-o", "error_path": "-e"}
_LIMITS = {
    "wct_hlimit": "h_rt",
    "wct_slimit": "s_rt",
    "duration_hlimit": "h_rt",
    "duration_slimit": "s_rt",
}
_USELESS = {
    "-help": "run qsub -help",
    "-sync": "call drmaa_wait",
    "-t": "call drmaa_run_bulk_jobs",
    "-verify": "try the options with qsub -verify",
    "-w": "use -w e or -w n",
}
_HOST = re.compile(r"^[\w.-]*:")
_START_TIME = re.compile(
    r"(?:(?:(?:(\d\d)?(\d\d)/)?(\d\d?)/)?(\d\d?) )? *(\d\d?):(\d\d)(?::(\d\d))?"
    r"(?: ?([-+])(\d\d?):(\d\d))?",
    re.ASCII,
)


class BadAttribute(Exception):
    pass


async def order_of(call: Call, attributes: list[str]) -> tuple[Order, bytes | None]:
    """The attributes beat the native specification, which beats the category."""
    template: Template = defaultdict(list)
    for name, _, value in (attribute.partition("=") for attribute in attributes):
        template[name.removeprefix("drmaa_")].append(value)
    command = _one(template, "remote_command")
    if not command:
        raise Rejection("the template has no command", "set drmaa_remote_command")
    reader = OptionReader(call, "qsub")
    native = directives.option_lines(
        os.fsencode(_one(template, "native_specification")), "the native specification"
    )
    choices = [
        *await _category(reader, _one(template, "job_category")),
        *await reader.lines("the native specification", native, ""),
        *_choices(template),
    ]
    start = replace(origin(call), binary=True, through_shell=False, ends_on_error=True)
    request = build(choices, start).request
    if not request.binary and request.directory.startswith("/"):
        command = os.path.join(request.directory, command)
    order, script = await gather(reader, choices, [command, *template["v_argv"]], start)
    _refuse_useless(order)
    for name, equals, value in (entry.partition("=") for entry in template["v_env"]):
        if not (name and equals):
            raise BadAttribute(f'drmaa_v_env has "{name[:80]}"; write each entry as NAME=VALUE')
        order.variables[name] = value
    order.request.variables = tuple(order.variables)
    if when := _one(template, "start_time"):
        order.request.start_time = start_time(when, call.state.now)
    return order, script


def _one(template: Template, name: str) -> str:
    return "".join(template[name])


def _choices(template: Template) -> list[Choice]:
    given: list[tuple[str, ...]] = []
    directory = _fill_in(_one(template, "wd"))
    for option, value in (
        ("-N", _one(template, "job_name")),
        ("-wd", directory),
        ("-j", _one(template, "join_files")),
        ("-M", ",".join(template["v_email"])),
        ("-m", "n" if _one(template, "block_email") == "1" else ""),
    ):
        if value:
            given.append((option, value))
    for name, option in _PATHS.items():
        if path := _HOST.sub("", _one(template, name)):
            given.append((option, ":" + _fill_in(path)))
    given += [("-l", f"{_LIMITS[x]}={_seconds(x, template)}") for x in _LIMITS if _one(template, x)]
    if _one(template, "js_state") == "drmaa_hold":
        given.append(("-h",))
    return [Choice(OPTIONS["qsub"][option], tuple(values)) for option, *values in given]


def _fill_in(path: str) -> str:
    """A path that is not absolute starts from the job's directory."""
    path = re.sub(r"^\$drmaa_wd_ph\$/?", "./", path)
    return re.sub(r"^\$drmaa_hd_ph\$/?", "~/", path).replace("$drmaa_incr_ph$", "${TASK_ID}")


def _seconds(name: str, template: Template) -> int:
    """Unlike in Grid Engine's times, two fields are minutes and seconds."""
    text = _one(template, name)
    if not re.fullmatch(r"([0-9]{1,9}:){0,2}[0-9]{1,9}", text):
        raise BadAttribute(f'drmaa_{name} is "{text[:80]}"; write it as [[hours:]minutes:]seconds')
    return int(sum(int(field) * 60**i for i, field in enumerate(reversed(text.split(":")))))


async def _category(reader: OptionReader, name: str) -> list[Choice]:
    """The options after that name on a line of ~/.qtask."""
    if not name:
        return []
    path = os.path.join(os.fsdecode(reader.call.home), ".qtask")
    missing = Rejection(f'there is no job category "{name}"', f"add a line for it to {path}")
    try:
        content = await reader.call.read_file(os.fsencode(path))
    except OSError:
        raise missing from None
    for number, line in directives.option_lines(content, path):
        first, *rest = line.split(maxsplit=1) or [""]
        if first.removeprefix("!") == name:
            return await reader.lines(path, [(number, "".join(rest))], "")
    raise missing


def _refuse_useless(order: Order) -> None:
    used = (order.help, order.sync, order.request.tasks, order.verify, order.validation in "pvw")
    for (option, cure), is_used in zip(_USELESS.items(), used, strict=True):
        if is_used:
            raise Rejection(f"{option} cannot be used so through DRMAA", cure)


def start_time(text: str, now: float) -> float:
    """With no year, it is the next time that has the fields which are given."""
    wrong = BadAttribute(
        f'drmaa_start_time is "{text[:80]}"; write it as [[[[CC]YY/]MM/]DD] hh:mm[:ss] [+hh:mm]'
    )
    if not (found := _START_TIME.fullmatch(text.strip())):
        raise wrong
    century, year, month, day, hour, minute, second, sign, *offset = found.groups()
    try:
        shift = timedelta(hours=int(offset[0] or 0), minutes=int(offset[1] or 0))
        zone = timezone(-shift if sign == "-" else shift) if sign else None
        today = datetime.fromtimestamp(now, UTC).astimezone(zone).replace(tzinfo=zone)
        when = today.replace(
            hour=int(hour), minute=int(minute), second=int(second or 0), microsecond=0
        )
        if year:
            return when.replace(int((century or "20") + year), int(month), int(day)).timestamp()
    except ValueError:
        raise wrong from None
    for later in (when + timedelta(days) for days in range(8 * 366)):  # Up to the next leap day.
        fits = later.day == int(day or later.day) and later.month == int(month or later.month)
        if fits and later.timestamp() > now - 60:
            return later.timestamp()
    raise wrong
