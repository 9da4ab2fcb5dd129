"""The options of qconf that show something."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from spooler.dialects.call import Call
from spooler.dialects.gridengine import qconf_changes as changes
from spooler.dialects.gridengine import readings, resources
from spooler.dialects.gridengine.definition_text import write_lines
from spooler.dialects.gridengine.definition_values import ALL_HOSTS, clock, split_overrides
from spooler.dialects.gridengine.flags import failure, listed
from spooler.dialects.gridengine.instances import Instance, QueueFilter, execution_hosts
from spooler.dialects.gridengine.qconf_changes import Subject

_COMPLEX_ROW = "{:19} {:10} {:9} {:5} {:11} {:10} {:8} {}\n"
_COMPLEX_HEADINGS = "#name shortcut type relop requestable consumable default urgency"
_COMPLEX_DEFAULTS = {
    resources.Kind.STRING: "NONE",
    resources.Kind.HOST: "NONE",
    resources.Kind.TIME: "0:0:0",
}


async def names(subject: Subject, nothing: str, call: Call) -> int:
    return _show_names(call, subject.defined(call.state.site), nothing)


async def definition(subject: Subject, call: Call, wanted: str) -> int:
    defined = subject.defined(call.state.site)
    for at, name in enumerate(listed([wanted])):
        if name not in defined:
            raise failure(subject.unknown.format(name))
        call.out("\n" * bool(at) + subject.format.write(defined[name], _wraps(call)))
    return 0


async def queues(call: Call, *wanted: str) -> int:
    site, layout = call.state.site, changes.QUEUE.format
    if not wanted:
        call.out(layout.write(changes.template(changes.QUEUE, site), _wraps(call)))
    for pattern in listed(wanted):
        if "@" in pattern:
            found = [_instance_texts(each) for each in QueueFilter([pattern]).select(call)]
        else:
            found = [
                layout.texts(queue)
                for name, queue in sorted(site.queues.items())
                if any(fnmatchcase(each, pattern) for each in (name, *queue.aliases))
            ]
        if not found:
            raise failure(f'No cluster queue or queue instance matches the phrase "{pattern}"')
        call.out(
            "\n".join(write_lines(each.items(), layout.column, _wraps(call)) for each in found)
        )
    return 0


async def execution_host_names(call: Call) -> int:
    return _show_names(call, (each.name for each in execution_hosts(call.state)), "execution host")


async def submit_hosts(call: Call) -> int:
    return _show_names(call, {call.state.site.master, *call.state.nodes}, "submit host")


async def master(call: Call) -> int:
    return _show_names(call, [call.state.site.master], "master")


async def managers(call: Call) -> int:
    caller = [call.user.name] * call.is_manager
    return _show_names(call, {"root", *call.state.site.managers, *caller}, "manager")


async def users(call: Call) -> int:
    return _show_names(call, {job.owner.name for job in call.state.jobs.values()}, "user list")


async def nothing(answer: str, call: Call) -> int:
    """Grid Engine's answer on a cluster that has none of some things that we never have."""
    raise failure(answer)


async def host_groups(call: Call) -> int:
    return _show_names(call, [ALL_HOSTS], "host group list")


async def host_group(call: Call, name: str) -> int:
    fields = ("group_name", name), ("hostlist", _members(call, name) or "NONE")
    call.out(write_lines(fields, 0, _wraps(call)))
    return 0


async def host_group_members(call: Call, name: str) -> int:
    call.out(f"{_members(call, name)}\n")
    return 0


async def execution_host(call: Call, name: str) -> int:
    node = call.state.nodes.get(name)
    if node is None and name != "global":
        raise failure(f'can\'t resolve hostname "{name}"', "`qconf -sel` lists the hosts")
    values = readings.load_values(node) if node else {}
    amounts = call.state.site.policy.consumables
    if node:
        amounts = {"slots": node.slots, "gpu": node.hello.machine.gpus if node.hello else 0}
    fields = {
        "hostname": name,
        "load_scaling": "",
        "complex_values": ",".join(f"{key}={amount}" for key, amount in amounts.items() if amount),
        "load_values": ",".join(f"{key}={_load_value(value)}" for key, value in values.items()),
        "processors": str(values.get("num_proc", 0)),
        **dict.fromkeys(("user_lists", "xuser_lists", "projects", "xprojects"), ""),
        **dict.fromkeys(("usage_scaling", "report_variables"), ""),
    }
    call.out(write_lines(((key, text or "NONE") for key, text in fields.items()), 22, _wraps(call)))
    return 0


async def complexes(call: Call) -> int:
    call.out(_COMPLEX_ROW.format(*_COMPLEX_HEADINGS.split()) + "#" + "-" * 86 + "\n")
    for each in resources.complexes(call.state.site):
        is_slots = each.use is resources.Use.SLOTS
        answers = ("YES" if holds else "NO" for holds in (each.requestable, each.consumable))
        default = "1" if is_slots else _COMPLEX_DEFAULTS.get(each.kind, "0")
        cells = each.name, each.shortcut, each.kind.value, each.relation, *answers, default
        call.out(_COMPLEX_ROW.format(*cells, 1000 * is_slots))
    call.out("# >#< starts a comment but comments are not saved across edits --------\n")
    return 0


async def configuration(call: Call, host: str = "global") -> int:
    """The settings of sge_conf(5) that have a meaning here."""
    if host != "global":
        raise failure(f"configuration {host} not defined")
    site = call.state.site
    fields = {
        "prolog": "none",
        "epilog": "none",
        "shell_start_mode": "unix_behavior",
        "login_shells": "none",
        "enforce_project": "false",
        "enforce_user": "auto",
        "max_unheard": clock(site.lease),
        **{f"{way}_command": "builtin" for way in ("qlogin", "rlogin", "rsh")},
        "max_aj_instances": "0",
        "max_aj_tasks": "0",
        "max_u_jobs": str(site.jobs_per_user),
        "max_jobs": "0",
        "jsv_url": "none",
    }
    call.out("#global:\n" + write_lines(fields.items(), 29))
    return 0


async def scheduler_configuration(call: Call) -> int:
    """The settings of sched_conf(5) that have a meaning here."""
    fields = {
        "algorithm": "default",
        "schedule_interval": "0:0:0",
        "maxujobs": "0",
        "queue_sort_method": "seqno",
        "job_load_adjustments": "NONE",
        "schedd_job_info": "true",
        "halftime": f"{call.state.site.policy.half_life / 3600:g}",
        "default_duration": "INFINITY",
    }
    call.out(write_lines(fields.items(), 34))
    return 0


def _show_names(call: Call, found: Iterable[str], what: str) -> int:
    if not (text := "".join(f"{name}\n" for name in sorted(found))):
        raise failure(f"no {what} defined")
    call.out(text)
    return 0


def _wraps(call: Call) -> bool:
    return b"SGE_SINGLE_LINE" not in call.environment


def _instance_texts(instance: Instance) -> dict[str, str]:
    """What holds on one host."""
    texts = changes.QUEUE.format.texts(instance.queue)
    texts |= {"hostlist": instance.node.name, "slots": str(instance.slots)}
    return {
        "hostname" if name == "hostlist" else name: split_overrides(text)[0]
        for name, text in texts.items()
    }


def _members(call: Call, group: str) -> str:
    if group != ALL_HOSTS:
        raise failure(f'Host group "{group}" does not exist')
    return " ".join(node.name for node in execution_hosts(call.state))


def _load_value(value: str | int | float) -> str:
    if isinstance(value, int):
        return f"{value / 2**20:f}M"
    return value if isinstance(value, str) else f"{value:f}"
