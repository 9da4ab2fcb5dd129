"""Reads a running Grid Engine site through its qconf, and makes our configuration files from it."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from msgspec.structs import replace

from spooler.dialects.gridengine import (
    complex_text,
    definitions,
    directives,
    quota_text,
    references,
    resources,
)
from spooler.dialects.gridengine.definition_text import read_lines
from spooler.dialects.gridengine.definition_values import MOST_SLOTS, items
from spooler.dialects.gridengine.definitions import FOLDERS, FORMATS, Format
from spooler.dialects.gridengine.errors import UsageError
from spooler.dialects.gridengine.options import OPTIONS, Choice, Order
from spooler.model.refusal import Refusal
from spooler.model.resources import (
    GLOBAL,
    Consumption,
    ExecutionHost,
    QuotaSet,
    Resource,
    read_amount,
)
from spooler.model.site import SECTIONS, AccessList, Definition, Queue, Site
from spooler.schedule.quotas import FORMULA

D = TypeVar("D", bound=Definition)
# Runs qconf. It gives nothing where qconf says that none is defined, and else raises a Refusal.
Qconf = Callable[..., bytes]

_KINDS: tuple[tuple[Format[Any], str, str], ...] = (
    (definitions.ACCESS_LIST, "-sul", "-su"),
    (definitions.PROJECT, "-sprjl", "-sprj"),
    (definitions.ENVIRONMENT, "-spl", "-sp"),
    (definitions.HOST_GROUP, "-shgrpl", "-shgrp"),
    (definitions.HOST, "-sel", "-se"),
    (definitions.QUEUE, "-sql", "-sq"),
)
_STOCK_LISTS = ("arusers", "deadlineusers", "defaultdepartment")
# What every Grid Engine measures or defines, and `-l` cannot name here.
_STOCK_RESOURCES = re.compile(
    r"calendar|cpu|display_win_gui|m_(core|socket|topology.*)|(np_)?load_.*|min_cpu_interval|rerun"
    r"|seq_no|tmpdir|swap_.*|(mem|virtual)_used"
)
_WITHOUT_COUNTERPART = {
    "-scall": "calendars",
    "-sckptl": "checkpoint interfaces",
    "-sconfl": "the local configurations of hosts",
    "-so": "operators",
}
# Settings of sge_conf(5) and sched_conf(5) that change what runs, with the values that do not.
_NOT_KEPT = {
    **dict.fromkeys(("jsv_url", "load_sensor", "shepherd_cmd", "set_token_cmd"), "none"),
    **dict.fromkeys(("qmaster_params", "execd_params", "auto_user_default_project"), "none"),
    **dict.fromkeys(("max_jobs", "max_aj_instances", "maxujobs", "min_uid", "min_gid"), "0"),
    **dict.fromkeys(("weight_tickets_functional", "weight_tickets_share"), "0"),
    "enforce_project": "false",
    "reschedule_unknown": "00:00:00",
}
_SITE_ACCESS = ("user_lists", "xuser_lists", "projects", "xprojects")


class SiteImport:
    def __init__(self, qconf: Qconf) -> None:
        self.files: dict[str, str] = {}  # By path under the configuration's folder.
        self.left_out: list[str] = []
        self._qconf = qconf
        self._settings = _fields(qconf("-sconf"), "-sconf") | _fields(qconf("-ssconf"), "-ssconf")
        self.hosts = self._names("-sel")
        found: list[Definition] = [*self._resources(), *self._quotas()]
        for layout, listing, showing in _KINDS:
            names = self._names(listing) + [GLOBAL] * (layout is definitions.HOST)
            found += [self._definition(layout, showing, name) for name in names]
        sections: dict[str, Any] = {section: {} for section in SECTIONS.values()}
        for each in found:
            sections[SECTIONS[type(each)]][each.name] = each
        self._site = Site("", **sections)
        if "all.q" not in self._site.queues:  # Ours would admit everybody to every node.
            found.append(Queue("all.q", hosts=()))
        self._write([self._sound(each) for each in found if not _is_stock(each)])
        self.files["bpspool.toml"] = self._toml()
        self.left_out += self._others()

    def take_request_file(self, content: bytes, path: str) -> None:
        """A line that our qsub refuses would cost every user every job, so it becomes a comment."""
        kept = []
        for number, line in directives.option_lines(content, path):
            try:
                _try_options(directives.split_words(line))
                kept.append(f"{line}\n")
            except (Refusal, UsageError) as refusal:
                self.left_out.append(f'{path}:{number}: "{line}": {refusal}')
                kept.append(f"# {line}\n")
        if kept:
            self.files["sge_request"] = "".join(kept)

    def _names(self, option: str) -> list[str]:
        return self._qconf(option).decode(errors="replace").split()

    def _resources(self) -> Iterator[Resource]:
        stock = []
        for line in self._qconf("-sc").splitlines():
            try:
                rows = complex_text.read(line, "qconf -sc")
            except Refusal as refusal:
                self.left_out.append(str(refusal).replace("qconf -sc:1", "the resource"))
                continue
            for row in rows:
                ours = complex_text.as_built_in(row)
                if _STOCK_RESOURCES.fullmatch(row.name) and not row.is_counted:
                    stock += [row.name] * (row.requestable != "NO")
                elif row.name not in resources.BUILT_IN:
                    yield row
                elif ours != complex_text.implied_row(resources.BUILT_IN[row.name]):
                    yield ours
                if row.kind == "DOUBLE" and row.is_counted:
                    self.left_out.append(f"fractions of {row.name}: a request is rounded up")
                if row.name == "gpu" and row.consumption is not Consumption.HOST:
                    self.left_out.append("-l gpu=N asks for N GPUs on each of a job's nodes here")
        if stock:
            self.left_out.append(f"-l cannot ask for {', '.join(stock)}")

    def _quotas(self) -> Iterator[QuotaSet]:
        for name in self._names("-srqsl"):
            text = re.sub(r"\\\n\s*", "", self._qconf("-srqs", name).decode(errors="replace"))
            text = re.sub(r"(?m)^(\s*limit\s(?:.*\s)?to )(.*)", self._only_amounts, text)
            try:
                yield from quota_text.read(text.encode(), f"the quota set {name}")
            except Refusal as refusal:
                self.left_out.append(str(refusal))

    def _only_amounts(self, rule: re.Match[str]) -> str:
        """A rule with no limit left stays, since it keeps the set's later rules off some jobs."""
        kept = []
        for limit in items(rule[2]):
            value = limit.partition("=")[2]
            if read_amount(value) is not None or FORMULA.fullmatch(value):
                kept.append(limit)
            else:
                self.left_out.append(f'"{limit}" in the quota rule "{" ".join(rule[0].split())}"')
        return rule[1] + (",".join(kept) or f"slots={MOST_SLOTS}")

    def _definition(self, layout: Format[D], option: str, name: str) -> D:
        lines = read_lines(self._qconf(option, name), f"qconf {option} {name}")
        for field, value in self._inherited(layout, name).items():
            if field in lines and lines[field].value.upper() == "NONE":
                lines[field] = lines[field]._replace(value=value)
            elif name == GLOBAL and value.upper() != "NONE":
                self.left_out.append(
                    f'"{field} {value}" of -sconf, since the host global has its own'
                )
        required = {key: lines[key] for key, each in layout.fields.items() if each.required}
        for field, line in list(lines.items()):
            try:
                layout.build(required | {field: line}, name)
            except Refusal as refusal:
                self.left_out.append(f"{name}: {str(refusal).removeprefix(f'{line.place}: ')}")
                del lines[field]
        return layout.build(lines, name)

    def _inherited(self, layout: Format[Any], name: str) -> dict[str, str]:
        """The settings of the whole cluster that go into a definition which has none."""
        fields: tuple[str, ...] = ()
        if layout is definitions.QUEUE:
            fields = ("prolog", "epilog", "shell_start_mode")
        elif layout is definitions.HOST and name == GLOBAL:
            fields = _SITE_ACCESS
        return {field: self._settings.get(field, "NONE") for field in fields}

    def _sound(self, definition: Definition) -> Definition:
        """Without the values that cannot take effect. It notes all that has no effect."""
        self.left_out += definitions.unhonoured(definition)
        faults = references.faults(definition, self._site)
        self.left_out += (f"{definition.name}: {fault}" for fault, _ in faults)

        def holds(holder: Definition) -> bool:
            return not any(references.faults(holder, self._site))

        match definition:
            case Queue(prolog=prolog, epilog=epilog) if prolog or epilog:
                self.left_out.append(
                    f"the prolog and epilog of {definition.name} run on the master here; "
                    "what must run on each node goes under [nodes] in bpspool.toml"
                )
            case ExecutionHost(values=values):
                sound = tuple(each for each in values if holds(ExecutionHost("", (each,))))
                return replace(definition, values=sound)
        return definition

    def _write(self, found: list[Definition]) -> None:
        for each in found:
            path = f"{FOLDERS[type(each)]}/{each.name}"
            if isinstance(each, QuotaSet):
                self.files[path] = quota_text.write([each])
            elif not isinstance(each, Resource):
                self.files[path] = FORMATS[type(each)].write(each)
        if rows := [each for each in found if isinstance(each, Resource)]:
            self.files[f"{FOLDERS[Resource]}/site"] = complex_text.write(rows)

    def _toml(self) -> str:
        def number(name: str) -> float:
            return max(0, read_amount(self._settings.get(name, "0")) or 0)

        values = {
            "managers": [name for name in self._names("-sm") if name != "root"],
            "login_shells": items(self._settings.get("login_shells", "")),
            "mailer": self._settings.get("mailer"),
            "jobs_per_user": int(number("max_u_jobs")),
            "requests.max.tasks": int(number("max_aj_tasks")),
            "policy.half_life": int(number("halftime") * 3600),
        }
        lines = (
            f"{key} = {json.dumps(value, ensure_ascii=False)}\n"
            for key, value in values.items()
            if value or key == "login_shells"
        )
        return f"# Made by `bpspool import gridengine`.\n{''.join(lines)}"

    def _others(self) -> Iterator[str]:
        for name, harmless in _NOT_KEPT.items():
            if (value := self._settings.get(name, harmless)).lower() != harmless:
                yield f'the setting "{name} {value}"'
        for option, what in _WITHOUT_COUNTERPART.items():
            if names := self._names(option):
                yield f"{what}: {', '.join(names)}"
        if self._qconf("-sstree"):
            yield "the share tree; give users and groups a factor under [policy] in bpspool.toml"
        for user in self._names("-suserl"):
            for name, value in _fields(self._qconf("-suser", user), f"-suser {user}").items():
                if name in ("fshare", "oticket", "default_project") and value not in ("0", "NONE"):
                    yield f'"{name} {value}" of the user {user}'


def _fields(content: bytes, options: str) -> dict[str, str]:
    return {name: line.value for name, line in read_lines(content, f"qconf {options}").items()}


def _try_options(words: list[str]) -> None:
    while words:
        option = OPTIONS["qsub"].get(words[0])
        if option is None or len(words) <= option.count:
            raise Refusal(f"qsub does not take {words[0]} like that")
        Choice(option, tuple(words[1 : option.count + 1])).apply(Order())
        words = words[option.count + 1 :]


def _is_stock(definition: Definition) -> bool:
    if isinstance(definition, AccessList):
        return definition.name in _STOCK_LISTS and not definition.entries
    return definition == ExecutionHost(definition.name)
