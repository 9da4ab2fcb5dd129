"""The formats of queues, hosts and all else that has a field on each line, read and written."""

from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, Generic, NamedTuple, TypeVar

from spooler.dialects.gridengine import definition_values as kinds
from spooler.dialects.gridengine.definition_text import DefinitionLine, read_lines, write_lines
from spooler.model.refusal import Refusal
from spooler.model.resources import ExecutionHost, QuotaSet, Resource
from spooler.model.site import (
    AccessList,
    Definition,
    HostGroup,
    Override,
    ParallelEnvironment,
    Project,
    Queue,
)

D = TypeVar("D", bound=Definition)


class Field(NamedTuple):
    kind: kinds.ValueSyntax
    attribute: str = ""  # In the model. A field without one is kept, and has no effect.
    default: str = ""  # Of a field without an attribute.
    harmless: tuple[str, ...] = ()  # Other values of it that ask for nothing that we lack.
    required: bool = False
    shown: bool = True  # False: only if it is set, since Grid Engine 8.1 lacks it.
    measured: bool = False  # qconf shows it, and passes over it in a file.


def _kept(
    default: str, *harmless: str, kind: kinds.ValueSyntax = kinds.TEXT, shown: bool = True
) -> Field:
    return Field(kind, default=default, harmless=harmless, shown=shown)


@dataclass(frozen=True)
class Format(Generic[D]):
    model: type[D]
    column: int  # Where its values start.
    fields: dict[str, Field]

    def read(self, content: bytes, source: str) -> D:
        """Raises a Refusal that names the file and the line."""
        return self.build(read_lines(content, source), source)

    def build(self, lines: dict[str, DefinitionLine], source: str) -> D:
        values: dict[str, Any] = {"other_fields": ()}
        for line in lines.values():
            try:
                self._take(line, values)
            except Refusal as refusal:
                setting = f"{line.name} {line.value}".strip()[:100]
                raise Refusal(f'{line.place}: "{setting}": {refusal}') from None
        for name, field in self.fields.items():
            if field.required and name not in lines:
                raise Refusal(f'{source}: required attribute "{name}" is missing; add its line')
        return self.model(**values)

    def texts(self, definition: D) -> dict[str, str]:
        """The value of each field that is shown."""
        kept, blank = dict(definition.other_fields), self.model("")
        texts = {}
        for name, field in self.fields.items():
            if name in kept:
                texts[name] = kept[name]
            elif not field.attribute:
                texts |= {name: field.default} if field.shown else {}
            elif (value := getattr(definition, field.attribute)) != getattr(
                blank, field.attribute
            ) or field.shown:
                texts[name] = field.kind.show(value)
        if isinstance(definition, Queue):
            exceptions = {host: str(slots) for host, slots in definition.host_slots}
            texts["slots"] = kinds.join_overrides(texts["slots"], exceptions)
        return texts

    def write(self, definition: D, wrap: bool = True) -> str:
        return write_lines(self.texts(definition).items(), self.column, wrap)

    def _take(self, line: DefinitionLine, values: dict[str, Any]) -> None:
        field = self.fields.get(line.name)
        if field is None:
            near = get_close_matches(line.name[:40], self.fields, 1)
            cure = f'write "{near[0]}"' if near else "remove the line"
            raise Refusal(f"unknown attribute name; {cure}")
        if field.measured:
            return
        if not line.value:
            raise Refusal("the value is missing; write one after the name, or NONE for none")
        by_host = self.model is Queue and field.attribute not in ("name", "hosts")
        text, overrides = kinds.split_overrides(line.value) if by_host else (line.value, {})
        value = field.kind.read(text)
        for override in overrides.values():
            field.kind.read(override)
        if field.attribute:
            values[field.attribute] = value
        if field.kind is kinds.QUEUE_SLOTS:
            values["host_slots"] = tuple((host, int(slots)) for host, slots in overrides.items())
            return
        for host, override in overrides.items() if field.attribute else ():
            holder = Queue("", **{field.attribute: field.kind.read(override)})
            values["overrides"] = (
                *values.get("overrides", ()),
                Override(host, field.attribute, holder),
            )
        # Times and sizes have several spellings, and are shown as the admin wrote them.
        respelled = field.kind in (kinds.SECONDS, kinds.NOTICE, kinds.BYTES) and value
        usual = field.kind.show(value) if field.attribute else field.default
        if overrides or ((respelled or not field.attribute) and text != usual):
            values["other_fields"] += ((line.name, kinds.join_overrides(text, overrides)),)


ENVIRONMENT = Format(
    ParallelEnvironment,
    19,
    {
        "pe_name": Field(kinds.NAME, "name", required=True),
        "slots": Field(kinds.NUMBER, "slots", required=True),
        "user_lists": Field(kinds.NAMES, "allowed"),
        "xuser_lists": Field(kinds.NAMES, "denied"),
        "start_proc_args": Field(kinds.SCRIPT, "start"),
        "stop_proc_args": Field(kinds.SCRIPT, "stop"),
        "allocation_rule": Field(kinds.ALLOCATION, "allocation", required=True),
        "control_slaves": Field(kinds.TRUTH, "control_slaves"),
        "job_is_first_task": Field(kinds.TRUTH, "job_is_first_task"),
        "urgency_slots": Field(kinds.URGENCY, "urgency_slots"),
        "accounting_summary": Field(kinds.TRUTH, "accounting_summary"),
        "qsort_args": _kept("NONE"),
        "queue_list": _kept("NONE", shown=False),
        "used_slots": _kept("0", shown=False),
        "bound_slots": _kept("0", shown=False),
        "per_pe_task_prolog": _kept("NONE", shown=False),
        "per_pe_task_epilog": _kept("NONE", shown=False),
        "daemon_forks_slaves": _kept("FALSE", shown=False),
        "master_forks_slaves": _kept("FALSE", shown=False),
        "ign_sreq_on_mhost": _kept("FALSE", shown=False),
    },
)

QUEUE = Format(
    Queue,
    22,
    {
        "qname": Field(kinds.NAME, "name", required=True),
        "hostlist": Field(kinds.HOSTS, "hosts"),
        "seq_no": Field(kinds.NUMBER, "order"),
        "load_thresholds": _kept("NONE", "np_load_avg=1.75", kind=kinds.COMMA_LIST),
        "suspend_thresholds": _kept("NONE", kind=kinds.COMMA_LIST),
        "nsuspend": _kept("1", kind=kinds.NUMBER),
        "suspend_interval": _kept("00:05:00", kind=kinds.SECONDS),
        "priority": _kept("0"),
        "min_cpu_interval": _kept("00:05:00", kind=kinds.SECONDS),
        "processors": _kept("UNDEFINED"),
        "qtype": _kept("BATCH INTERACTIVE"),
        "ckpt_list": _kept("NONE", kind=kinds.NAMES),
        "pe_list": Field(kinds.NAMES, "environments"),
        "rerun": Field(kinds.TRUTH, "rerunnable"),
        "slots": Field(kinds.QUEUE_SLOTS, "slots"),
        "tmpdir": _kept("/tmp"),
        "shell": Field(kinds.SHELL, "shell"),
        "prolog": Field(kinds.SCRIPT, "prolog"),
        "epilog": Field(kinds.SCRIPT, "epilog"),
        "shell_start_mode": Field(kinds.START_MODE, "shell_start_mode"),
        **{f"{act}_method": _kept("NONE") for act in ("starter", "suspend", "resume", "terminate")},
        "notify": Field(kinds.NOTICE, "notify_time"),
        "owner_list": _kept("NONE", kind=kinds.COMMA_LIST),
        "user_lists": Field(kinds.NAMES, "allowed"),
        "xuser_lists": Field(kinds.NAMES, "denied"),
        "subordinate_list": _kept("NONE", kind=kinds.COMMA_LIST),
        "complex_values": Field(kinds.VALUES, "values"),
        "projects": Field(kinds.NAMES, "projects"),
        "xprojects": Field(kinds.NAMES, "denied_projects"),
        "calendar": _kept("NONE"),
        "initial_state": _kept("default", "enabled"),
        "s_rt": Field(kinds.SECONDS, "warning_time"),
        "h_rt": Field(kinds.SECONDS, "run_time"),
        "s_cpu": _kept("INFINITY", kind=kinds.SECONDS),
        "h_cpu": _kept("INFINITY", kind=kinds.SECONDS),
        **{
            f"{strength}_{limit}": _kept("INFINITY", kind=kinds.BYTES)
            for limit in ("fsize", "data", "stack", "core", "rss")
            for strength in "sh"
        },
        "s_vmem": _kept("INFINITY", kind=kinds.BYTES),
        "h_vmem": Field(kinds.BYTES, "memory_limit"),
        "aliases": Field(kinds.NAMES, "aliases", shown=False),
        "d_rt": _kept("INFINITY", shown=False),
        "jc_list": _kept("NO_JC,ANY_JC", shown=False),
        "rerun_limit": _kept("0", shown=False),
        "rerun_limit_action": _kept("NONE", shown=False),
    },
)

ACCESS_LIST = Format(
    AccessList,
    8,
    {
        "name": Field(kinds.NAME, "name", required=True),
        "type": _kept("ACL"),
        "fshare": _kept("0", kind=kinds.NUMBER),
        "oticket": _kept("0", kind=kinds.NUMBER),
        "entries": Field(kinds.COMMA_LIST, "entries"),
    },
)

PROJECT = Format(
    Project,
    0,
    {
        "name": Field(kinds.NAME, "name", required=True),
        "oticket": _kept("0", kind=kinds.NUMBER),
        "fshare": _kept("0", kind=kinds.NUMBER),
        "acl": Field(kinds.NAMES, "allowed"),
        "xacl": Field(kinds.NAMES, "denied"),
    },
)

HOST_GROUP = Format(
    HostGroup,
    0,
    {
        "group_name": Field(kinds.GROUP_NAME, "name", required=True),
        "hostlist": Field(kinds.MEMBERS, "hosts"),
    },
)

HOST = Format(
    ExecutionHost,
    22,
    {
        "hostname": Field(kinds.NAME, "name", required=True),
        "load_scaling": _kept("NONE", kind=kinds.COMMA_LIST),
        "complex_values": Field(kinds.VALUES, "values"),
        "load_values": Field(kinds.TEXT, shown=False, measured=True),
        "processors": Field(kinds.TEXT, shown=False, measured=True),
        "user_lists": Field(kinds.NAMES, "allowed"),
        "xuser_lists": Field(kinds.NAMES, "denied"),
        "projects": Field(kinds.NAMES, "projects"),
        "xprojects": Field(kinds.NAMES, "denied_projects"),
        "usage_scaling": _kept("NONE", kind=kinds.COMMA_LIST),
        "report_variables": _kept("NONE", kind=kinds.COMMA_LIST),
        "license_constraints": _kept("NONE", shown=False),
        "license_oversubscription": _kept("NONE", shown=False),
    },
)

FORMATS: dict[type[Definition], Format[Any]] = {
    each.model: each for each in (ENVIRONMENT, QUEUE, ACCESS_LIST, PROJECT, HOST_GROUP, HOST)
}
# Where the admin's files of each kind lie, beside bpspool.toml.
FOLDERS: dict[type[Definition], str] = {
    ParallelEnvironment: "pe",
    Queue: "queues",
    AccessList: "usersets",
    Project: "projects",
    HostGroup: "hostgroups",
    ExecutionHost: "exechosts",
    Resource: "complexes",
    QuotaSet: "quotas",
}
_THE_SAME_ON_ALL_HOSTS = ("seq_no", "notify", "aliases")

read_environment = ENVIRONMENT.read
read_queue = QUEUE.read


def unhonoured(definition: Definition) -> Iterator[str]:
    """A line of advice for each setting that is kept but has no effect."""
    for name, text in definition.other_fields:
        field = FORMATS[type(definition)].fields[name]
        if not field.attribute:
            if text.lower() not in map(str.lower, (field.default, *field.harmless)):
                yield f'"{name} {text}" of {definition.name} is kept, but has no effect'
        elif ",[" in text and name in _THE_SAME_ON_ALL_HOSTS:
            yield (
                f'"{name}" of {definition.name} has its first value on every host; '
                "give hosts that differ a queue of their own"
            )
    if (
        isinstance(definition, ParallelEnvironment)
        and definition.control_slaves
        and not definition.accounting_summary
    ):
        yield (
            f'"accounting_summary FALSE" of {definition.name} is kept, but has no effect: '
            "qacct gives one record, with the sum of a job's tasks"
        )
