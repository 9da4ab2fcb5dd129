"""All that is known of one job, as `qstat -j -xml` prints it."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from spooler.core.read_only import ReadOnlyState
from spooler.dialects.gridengine import details, resources
from spooler.dialects.gridengine.errors import Rejection
from spooler.dialects.gridengine.request import Pairs, Request
from spooler.dialects.gridengine.xml_text import Element
from spooler.model.job import Job

_MAIL_BITS = {"a": 0x40000, "b": 0x80000, "e": 0x100000, "n": 0x200000, "s": 0x400000}
_KIND_NUMBERS = {"INT": 1, "STRING": 2, "TIME": 3, "MEMORY": 4, "BOOL": 5, "HOST": 7, "DOUBLE": 8}
_RUNNING, _ARRAY, _BINARY, _NO_SHELL = 128, 128, 64, 256


def job_element(
    state: ReadOnlyState, job: Job, request: Request, variables: Mapping[str, str]
) -> Element:
    spec, tasks = job.spec, job.spec.array
    origin = {
        "HOME": request.home,
        "LOGNAME": job.owner.name,
        "PATH": variables.get("SGE_O_PATH"),
        "SHELL": request.login_shell,
        "HOST": request.submit_host,
        "WORKDIR": request.submit_directory,
    }
    environment = {
        **{f"__SGE_PREFIX__O_{name}": value for name, value in origin.items() if value},
        **details.passed_variables(request, variables),
    }
    addresses = (each.partition("@") for each in details.mail_list(request, job.owner))
    fields: list[Element] = [
        ("JB_job_number", job.id),
        ("JB_ar", 0),
        ("JB_exec_file", f"job_scripts/{job.id}"),
        ("JB_submission_time", int(job.submitted)),
        ("JB_owner", job.owner.name),
        ("JB_uid", job.owner.uid),
        ("JB_group", job.group),
        ("JB_gid", job.owner.gid),
        ("JB_account", spec.account or "sge"),
        ("JB_merge_stderr", request.merge),
        _list(
            "JB_mail_list",
            "element",
            ([("MR_user", user), ("MR_host", host)] for user, _, host in addresses),
        ),
        ("JB_project", spec.needs.project or None),
        ("JB_notify", spec.notify),
        ("JB_job_name", spec.name),
        _path("JB_stdout_path_list", request.stdout),
        ("JB_jobshare", 0),
        _resources(state, "JB_hard_resource_list", request.hard_resources),
        _resources(state, "JB_soft_resource_list", request.soft_resources),
        _values("JB_hard_queue_list", "destin_ident_list", "QR_name", request.hard_queues),
        _values("JB_soft_queue_list", "destin_ident_list", "QR_name", request.soft_queues),
        _path("JB_shell_list", request.interpreter),
        _variables("JB_env_list", "job_sublist", environment.items()),
        _values("JB_job_args", "element", "ST_name", request.arguments),
        ("JB_script_file", request.program),
        _list("JB_ja_tasks", "ulong_sublist", _tasks(state, job)),
        _variables("JB_context", "context_list", request.context),
        ("JB_cwd", request.directory or None),
        _path("JB_stderr_path_list", request.stderr),
        _path("JB_stdin_path_list", request.stdin),
        _jobs("JB_jid_predecessor_list", "job_predecessors", details.predecessors(job, False)),
        _jobs("JB_jid_successor_list", "ulong_sublist", details.successors(state, job, False)),
        _jobs("JB_ja_ad_predecessor_list", "job_predecessors", details.predecessors(job, True)),
        _jobs("JB_ja_ad_successor_list", "ulong_sublist", details.successors(state, job, True)),
        _values("JB_jid_request_list", "element", "JRE_job_name", request.hold_jid),
        ("JB_deadline", 0),
        ("JB_execution_time", int(spec.not_before)),
        ("JB_checkpoint_attr", 0),
        ("JB_checkpoint_interval", 0),
        ("JB_reserve", request.reserve),
        ("JB_mail_options", sum(_MAIL_BITS.get(each, 0) for each in set(request.mail_options))),
        ("JB_priority", spec.priority + 1024),
        ("JB_restart", {None: 0, True: 1, False: 2}[spec.rerunnable]),
        ("JB_verify", 0),
        ("JB_script_size", 0),
        ("JB_pe", request.environment or None),
        ("JB_pe_range", [_range("ranges", *request.slots, 1)] if request.environment else None),
        ("JB_verify_suitable_queues", 0),
        ("JB_soft_wallclock_gmt", 0),
        ("JB_hard_wallclock_gmt", 0),
        ("JB_override_tickets", 0),
        ("JB_version", 0),
        (
            "JB_ja_structure",
            [
                _range(
                    "task_id_range", *((tasks.first, tasks.last, tasks.step) if tasks else (1,) * 3)
                )
            ],
        ),
        (
            "JB_type",
            _ARRAY * bool(tasks)
            + _BINARY * request.binary
            + _NO_SHELL * (not request.through_shell),
        ),
        ("JB_ja_task_concurrency", spec.max_running),
    ]
    return "element", fields


def message_element(number: int, text: str, jobs: Iterable[int]) -> Element:
    return "element", [
        _values("MES_job_number_list", "ulong_sublist", "ULNG_value", jobs),
        ("MES_message_number", number),
        ("MES_message", text),
    ]


def _tasks(state: ReadOnlyState, job: Job) -> Iterator[list[Element]]:
    for attempt in state.attempts_of(job)[: details.MOST_TASKS]:
        yield [
            ("JAT_status", _RUNNING),
            ("JAT_task_number", attempt.id.task or 1),
            ("JAT_start_time", int(attempt.started)),
        ]
    for task, reason in details.error_reasons(job):
        message: list[Element] = [("QIM_type", 1), ("QIM_message", reason)]
        yield [
            ("JAT_status", 0),
            ("JAT_task_number", task),
            _list("JAT_message_list", "ulong_sublist", [message]),
            ("JAT_start_time", 0),
        ]


def _list(name: str, member: str, members: Iterable[list[Element]]) -> Element:
    return name, [(member, fields) for fields in members] or None


def _values(name: str, member: str, field: str, values: Iterable[str | int]) -> Element:
    return _list(name, member, ([(field, value)] for value in values))


def _jobs(name: str, member: str, jobs: Iterable[int]) -> Element:
    return _values(name, member, "JRE_job_number", jobs)


def _variables(name: str, member: str, pairs: Iterable[tuple[str, str]]) -> Element:
    return _list(name, member, ([("VA_variable", key), ("VA_value", text)] for key, text in pairs))


def _resources(state: ReadOnlyState, name: str, pairs: Pairs) -> Element:
    return _list(name, "qstat_l_requests", (_resource(state, *pair) for pair in pairs))


def _resource(state: ReadOnlyState, name: str, text: str) -> list[Element]:
    kind, amount = resources.ValueType.STRING, 0.0
    with suppress(Rejection):  # It has no amount, or the admin has since removed it.
        resource = resources.find_complex(state.site, name)
        kind = resource.kind
        if kind not in (resources.ValueType.STRING, resources.ValueType.HOST):
            amount = resources.amount(resource, text)
    return [
        ("CE_name", name),
        ("CE_valtype", _KIND_NUMBERS[kind]),
        ("CE_stringval", text),
        ("CE_doubleval", f"{amount:f}"),
    ]


def _path(name: str, path: str) -> Element:
    fields: list[Element] = [
        ("PN_path", path),
        ("PN_host", ""),
        ("PN_file_host", ""),
        ("PN_file_staging", False),
    ]
    return _list(name, "path_list", [fields] if path else [])


def _range(name: str, first: int, last: int, step: int) -> Element:
    return name, [("RN_min", first), ("RN_max", last), ("RN_step", step)]
