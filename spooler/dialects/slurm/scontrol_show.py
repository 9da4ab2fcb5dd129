"""scontrol show: jobs, nodes, partitions and settings as NAME=VALUE, and lists of hosts."""

import os
from collections.abc import Callable, Iterator

from nodeagent.protocol.text import printable
from spooler.dialects.call import Call
from spooler.dialects.slurm import dependencies, hostlist, ids, job_fields, partitions, squeue
from spooler.dialects.slurm.entries import STATES, Entry, exit_code
from spooler.dialects.slurm.errors import SlurmError
from spooler.dialects.slurm.formats import or_null
from spooler.dialects.slurm.nodes import Member, members
from spooler.dialects.slurm.selection import Filters, hosts_in
from spooler.dialects.slurm.submission import KILL_WAIT
from spooler.dialects.slurm.values import MAX_ARRAY_SIZE, full_duration, size_text, time_text
from spooler.dialects.slurm.words import CLUSTER, VERSION

Paragraph = list[str]  # Its lines.
_NODE_STATES = {"down*": "DOWN+NOT_RESPONDING", "drained": "IDLE+DRAIN", "draining": "MIXED+DRAIN"}


def jobs(call: Call, listed: str) -> Iterator[Paragraph]:
    filters = Filters(call, {})
    chosen = squeue.named(call, listed) if listed else squeue.everything(call, filters, True)
    if not chosen:
        call.out("No jobs in the system\n")
    return map(_job, squeue.entries_of(call, chosen, filters, frozenset(STATES)))


def _job(entry: Entry) -> Paragraph:
    call, job, request = entry.call, entry.job, entry.request
    array = f" ArrayJobId={job.id} ArrayTaskId={entry.indices}" if job.spec.array else ""
    array += f" ArrayTaskThrottle={job.spec.max_running}" if job.spec.max_running else ""
    limit = full_duration(entry.time_limit) if entry.time_limit else "UNLIMITED"
    memory = f"MinMemory{'CPU' if request.mem_per_cpu else 'Node'}"
    stdin, stdout, stderr = map(printable, job_fields.streams(entry))
    eligible, gres = max(job.submitted, job.spec.not_before), job_fields.gres(entry)
    code = (
        exit_code(entry.record.ending) if entry.record and entry.record.ending else entry.exit_code
    )
    lines = [
        f"JobId={entry.own_id}{array} JobName={job.spec.name}",
        f"UserId={job.owner.name}({job.owner.uid}) GroupId={job.group}({job.owner.gid})",
        f"Priority={entry.priority} Nice={-job.spec.priority} Account={or_null(job.spec.account)} "
        f"QOS={request.qos or 'normal'}" + (request.wckey and f" WCKey={request.wckey}"),
        f"JobState={entry.state} Reason={entry.reason} "
        f"Dependency={dependencies.remaining(call, job)}",
        f"Requeue={int(bool(job.spec.rerunnable))} Restarts={entry.restarts} "
        f"BatchFlag={int(not job.spec.attached_to)} Reboot=0 ExitCode={code}",
        f"RunTime={full_duration(entry.elapsed)} TimeLimit={limit} TimeMin=N/A",
        f"SubmitTime={time_text(call, job.submitted)} EligibleTime={time_text(call, eligible)}",
        f"StartTime={time_text(call, entry.started or job.spec.not_before)} "
        f"EndTime={time_text(call, entry.end)} Deadline=N/A",
        f"Partition={entry.partition}",
        f"ReqNodeList={or_null(hostlist.fold(request.nodelist))} "
        f"ExcNodeList={or_null(hostlist.fold(request.exclude))}",
        f"NodeList={entry.node_list}",
        f"BatchHost={entry.hosts[0]}" if entry.hosts else "",
        f"NumNodes={entry.node_count} NumCPUs={entry.cpus} NumTasks={entry.task_count} "
        f"CPUs/Task={request.cpus_per_task or 1}",
        f"TRES={entry.resources}",
        f"MinCPUsNode={job.spec.needs.per_node or 1} "
        f"{memory}={size_text(request.mem or request.mem_per_cpu)} "
        f"MinTmpDiskNode={size_text(request.tmp)}",
        f"Features={or_null(request.constraint)}",
        f"OverSubscribe={'NO' if request.exclusive else 'OK'} "
        f"Licenses={job_fields.licenses(entry)}",
        f"Command={or_null(request.script)}",
        f"WorkDir={or_null(request.chdir)}",
        request.comment and f"Comment={request.comment}",
        entry.record.detail and f"SystemComment={printable(entry.record.detail)}"
        if entry.record
        else "",
        *((f"StdErr={stderr}", f"StdIn={stdin}", f"StdOut={stdout}") if stdout else ()),
        "" if gres == "N/A" else f"TresPerNode={gres}",
    ]
    if request.mail_type:
        to = request.mail_user or job.owner.name
        lines.append(f"MailUser={to} MailType={','.join(request.mail_type)}")
    return list(filter(None, lines))


def nodes(call: Call, listed: str) -> Iterator[Paragraph]:
    by_name: dict[str, list[Member]] = {}
    for member in members(call):
        by_name.setdefault(member.node.name, []).append(member)
    for name in hosts_in(listed) or by_name:
        if name not in by_name:
            raise SlurmError(f"Node {name} not found", cure="`sinfo -N` lists them", bare=True)
        yield _node(call, by_name[name])


def _node(call: Call, memberships: list[Member]) -> Paragraph:
    it = max(memberships, key=lambda member: (not member.reason, member.cpus))
    node, name = it.node, it.node.name
    shares = [
        s for each in call.state.attempts_on(name) for s in each.grant.shares if s.node == name
    ]
    gpus = node.hello.machine.gpus if node.hello else 0
    held = {"cpu": it.used, "gres/gpu": sum(len(share.gpus) for share in shares)}
    architecture = node.hello.machine.architecture if node.hello else "(null)"
    return [
        f"NodeName={name} Arch={printable(architecture)} CoresPerSocket={it.cpus}",
        f"CPUAlloc={it.used} CPUEfctv={it.cpus} CPUTot={it.cpus} CPULoad={node.heartbeat.load:.2f}",
        f"AvailableFeatures={it.features}",
        f"ActiveFeatures={it.features}",
        f"Gres={it.gres}",
        f"NodeAddr={name} NodeHostName={name} Version={VERSION}",
        f"RealMemory={it.megabytes} AllocMem={sum(share.memory for share in shares) >> 20} "
        f"FreeMem={it.free_megabytes} Sockets=1 Boards=1",
        f"State={_NODE_STATES.get(it.state, it.state.upper())} ThreadsPerCore=1 "
        f"TmpDisk={it.disk_megabytes} Weight=1",
        f"Partitions={','.join(member.queue.name for member in memberships)}",
        f"CfgTRES=cpu={it.cpus},mem={it.megabytes}M" + f",gres/gpu={gpus}" * bool(gpus),
        "AllocTRES=" + ",".join(f"{kind}={count}" for kind, count in held.items() if count),
        *[f"Reason={printable(it.reason)}"] * bool(it.reason),
    ]


def queues(call: Call, name: str) -> Iterator[Paragraph]:
    wanted, everyone = name and partitions.queue_name(call, name), members(call)
    if name and not wanted:
        raise SlurmError(f"Partition {name} not found", cure="`sinfo` lists them", bare=True)
    for queue in call.state.site.queues.values():
        if wanted not in ("", queue.name):
            continue
        own = [member for member in everyone if member.queue.name == queue.name]
        cpus, memory = sum(it.cpus for it in own), sum(it.megabytes for it in own)
        limit = full_duration(queue.run_time) if queue.run_time else ""
        is_default = queue.name == partitions.default_partition(call)
        yield [
            f"PartitionName={queue.name}",
            f"AllowGroups={','.join(queue.allowed) or 'ALL'} AllowAccounts=ALL AllowQos=ALL",
            f"AllocNodes=ALL Default={'YES' if is_default else 'NO'} QoS=N/A",
            f"DefaultTime={limit or 'NONE'} Hidden=NO",
            f"MaxNodes=UNLIMITED MaxTime={limit or 'UNLIMITED'} MinNodes=0",
            f"Nodes={or_null(hostlist.fold(member.node.name for member in own))}",
            "PriorityJobFactor=1 PriorityTier=1 RootOnly=NO OverSubscribe=NO",
            f"State=UP TotalCPUs={cpus} TotalNodes={len(own)}",
            f"DefMemPerNode=UNLIMITED MaxMemPerCPU={queue.memory_limit >> 20 or 'UNLIMITED'}",
            f"TRES=cpu={cpus},mem={memory}M,node={len(own)}",
        ]


def configuration(call: Call, _: str) -> list[str]:
    settings = {
        "AccountingStorageType": "accounting_storage/slurmdbd",  # Clients ask before using sacct.
        "ClusterName": CLUSTER,
        "JobRequeue": 1,
        "KillWait": f"{KILL_WAIT} sec",
        "MaxArraySize": MAX_ARRAY_SIZE,
        "MaxJobCount": call.state.site.jobs_per_user,
        "MinJobAge": f"{ids.MIN_JOB_AGE} sec",
        "MpiDefault": "pmi2",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_CPU_MEMORY",
        "SlurmctldHost[0]": call.state.site.master,
        "SLURM_VERSION": VERSION,
    }
    heading = f"Configuration data as of {time_text(call, call.state.now)}"
    return [heading, *(f"{name:23} = {value}" for name, value in settings.items())]


def _hostnames(call: Call, listed: str) -> list[str]:
    if not (listed := listed or os.fsdecode(call.environment.get(b"SLURM_JOB_NODELIST", b""))):
        raise SlurmError("host list is empty", cure="give one, or run this in a job")
    return hosts_in(listed)


PARAGRAPHS: dict[str, Callable[[Call, str], Iterator[Paragraph]]] = {
    "jobs": jobs,
    "jobid": jobs,
    "nodes": nodes,
    "nodename": nodes,
    "partitions": queues,
    "partitionname": queues,
}
LINES: dict[str, Callable[[Call, str], list[str]]] = {
    "configuration": configuration,
    "hostnames": _hostnames,
    "hostlist": lambda call, listed: [hostlist.fold(hosts_in(listed))],
    "hostlistsorted": lambda call, listed: [hostlist.fold(hostlist.in_order(hosts_in(listed)))],
    "reservations": lambda call, name: ["No reservations in the system"],
}
