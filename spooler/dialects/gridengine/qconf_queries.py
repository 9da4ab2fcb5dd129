"""The options of qconf that show something."""

from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

from spooler.dialects.call import Call
from spooler.dialects.durations import format_duration
from spooler.dialects.gridengine import qconf_changes as changes
from spooler.dialects.gridengine import readings
from spooler.dialects.gridengine.definition_text import write_lines
from spooler.dialects.gridengine.definition_values import split_overrides
from spooler.dialects.gridengine.flags import failure, listed
from spooler.dialects.gridengine.instances import Instance, QueueFilter, execution_hosts
from spooler.dialects.gridengine.qconf_changes import Subject
from spooler.model.resources import GLOBAL
from spooler.model.site import ALL_HOSTS, Site
from spooler.schedule.ads import named_by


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
            found = [_instance_texts(site, each) for each in QueueFilter([pattern]).select(call)]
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
    site, nodes = call.state.site, [each.name for each in execution_hosts(call.state)]
    awaited = site.hosts.keys() - {GLOBAL, *(site.host(name).name for name in nodes)}
    return _show_names(call, {*nodes, *awaited}, "execution host")


async def quota_names(call: Call) -> int:
    return _show_names(call, call.state.site.quotas, "resource quota set list")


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
    return _show_names(call, {ALL_HOSTS, *call.state.site.host_groups}, "host group list")


async def host_group(call: Call, name: str) -> int:
    fields = ("group_name", name), ("hostlist", " ".join(_members(call, name)) or "NONE")
    call.out(write_lines(fields, 0, _wraps(call)))
    return 0


async def host_group_members(call: Call, name: str) -> int:
    hosts = (host for _, host in _tree(call, name, ()) if not host.startswith("@"))
    call.out(" ".join(dict.fromkeys(hosts)) + "\n")
    return 0


async def host_group_tree(call: Call, name: str) -> int:
    call.out("".join(f"{'   ' * depth}{each}\n" for depth, each in _tree(call, name, ())))
    return 0


async def execution_host(call: Call, name: str) -> int:
    if not (host := changes.HOST.get(call.state, name)):
        raise failure(f'can\'t resolve hostname "{name}"', "`qconf -sel` lists the hosts")
    node = next((each for each in call.state.nodes.values() if named_by(each.name, (name,))), None)
    values, texts = readings.load_values(node) if node else {}, changes.HOST.format.texts(host)
    if node and node.slots and not host.values:
        gpus = node.hello.machine.gpus if node.hello else 0
        texts["complex_values"] = f"slots={node.slots}" + f",gpu={gpus}" * bool(gpus)
    texts["load_values"] = ",".join(f"{key}={_load_value(value)}" for key, value in values.items())
    texts["processors"] = str(values.get("num_proc", 0))
    fields = ((key, texts[key] or "NONE") for key in changes.HOST.format.fields if key in texts)
    call.out(write_lines(fields, changes.HOST.format.column, _wraps(call)))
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
        "login_shells": ",".join(site.login_shells) or "none",
        "enforce_project": "false",
        "enforce_user": "auto",
        "max_unheard": format_duration(site.lease),
        **{f"{way}_command": "builtin" for way in ("qlogin", "rlogin", "rsh")},
        "max_aj_instances": "0",
        "max_aj_tasks": str(site.requests.max.tasks),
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


def _instance_texts(site: Site, instance: Instance) -> dict[str, str]:
    """What holds on one host."""

    def there(text: str) -> str:
        default, overrides = split_overrides(text)
        own_first = sorted(overrides, key=lambda hosts: hosts.startswith("@"))
        found = (each for each in own_first if named_by(instance.node.name, (site.expand(each),)))
        return overrides.get(next(found, ""), default)

    texts = changes.QUEUE.format.texts(site.queues[instance.queue.name])
    texts |= {"hostlist": instance.node.name, "slots": str(instance.slots)}
    return {"hostname" if key == "hostlist" else key: there(text) for key, text in texts.items()}


def _members(call: Call, name: str) -> list[str]:
    """With the nodes that a pattern matches in its place."""
    if not (group := changes.HOST_GROUP.get(call.state, name)):
        raise failure(changes.HOST_GROUP.unknown.format(name))
    nodes = [node.name for node in execution_hosts(call.state)]
    return [
        host
        for each in group.hosts
        for host in ([n for n in nodes if named_by(n, (each,))] if "*" in each else [each])
    ]


def _tree(call: Call, name: str, above: tuple[str, ...]) -> Iterator[tuple[int, str]]:
    yield len(above), name
    if not above or (name.startswith("@") and name not in above):
        for member in _members(call, name):
            yield from _tree(call, member, (*above, name))


def _load_value(value: str | int | float) -> str:
    if isinstance(value, int):
        return f"{value / 2**20:f}M"
    return value if isinstance(value, str) else f"{value:f}"
