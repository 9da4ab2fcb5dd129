"""What users and admins ask for, at random."""

from nodeagent.protocol.attempt import User
from spooler.model import events
from spooler.model.job import Condition, Dependency, JobSpec, Placement
from spooler.model.job_rules import HoldReason, HoldRule, JobRules
from spooler.model.needs import Needs
from spooler.model.task_set import NO_TASKS, TaskSet

OWNERS = (User("alice", 1001, 1001), User("bob", 1002, 1002))
NEEDS = (
    *[Needs(queues=("plain",))] * 3,
    Needs(queues=("scripted",)),
    Needs(3, 3, queues=("plain",)),
    Needs(2, 4, environment="mpi", queues=("scripted",)),
    Needs(2, 2, environment="mpi", queues=("plain",)),
    Needs(gpus=1, memory=3 << 30),
    Needs(consumables=(("licence", 1),)),
    Needs(0, 0),
)
JOB_RULES = (
    JobRules(grace=2, end_on_exit="ExitCode =?= 0"),
    JobRules(hold=HoldRule("JobStatus == 2 && NumJobStarts == 1"), release_when="true"),
)
ON_TASKS = (
    *(events.Cancel, events.SetHold, events.ReleaseHold, events.Suspend, events.Resume),
    *(events.Requeue, events.Requeue, events.ClearError, events.RenewClaim, events.ReleaseClaim),
)


def submit(world):
    rng, state = world.rng, world.spooler.state
    if rng.random() < 0.04:
        spec = JobSpec("claim", "native", Needs(whole_nodes=1), rerunnable=False, lease=8)
        return events.Submit(rng.choice(OWNERS), "users", spec)
    array = rng.choice([None, None, TaskSet.span(1, 4), TaskSet.span(1, 5, 2)])
    dependencies = _dependencies(world, array)
    job_rules = rng.choice(JOB_RULES) if rng.random() < 0.1 else None
    spec = JobSpec(
        name=rng.choice(["align", "train"]),
        dialect="condor" if job_rules else "native",
        needs=rng.choice(NEEDS),
        array=array,
        max_running=rng.choice([0, 0, 2]),
        placement=rng.choice([None, None, Placement.NODE, Placement.NODE, Placement.MASTER]),
        dependencies=dependencies,
        not_before=world.now + 5 if rng.random() < 0.1 else 0,
        priority=rng.choice([0, 0, 0, 5]),
        rerunnable=rng.choice([True, True, False, None]),
        immediate=rng.random() < 0.03,
        attached_to=rng.choice(list(world.hosts)) if not array and rng.random() < 0.06 else "",
        notify=rng.random() < 0.2,
        staged=rng.random() < 0.1,
        job_rules=job_rules,
        requeue_status=99,
        error_status=100,
    )
    parent = rng.choice(list(state.running)) if state.running and rng.random() < 0.25 else 0
    histories = world.spooler.dependency_histories(each.job for each in dependencies)
    return events.Submit(rng.choice(OWNERS), "users", spec, rng.random() < 0.05, parent, histories)


def submit_pipeline(world):
    """A script whose programs spread over several nodes."""
    rng, slots = world.rng, world.rng.choice([2, 3])
    needs = Needs(slots, slots, environment="mpi", queues=("plain",))
    spec = JobSpec("pipeline", "native", needs, rerunnable=rng.random() < 0.3)
    return events.Submit(rng.choice(OWNERS), "users", spec)


def submit_elastic(world):
    """As from `bpspool run`, from the API, or to an elastic queue."""
    rng = world.rng
    spec = rng.choice(
        [
            JobSpec("run", "native", rerunnable=False, attached_to="master", elastic=True),
            JobSpec("api", "native", elastic=True, max_slots=rng.choice([0, 2]), rerunnable=True),
            JobSpec("queued", "native", Needs(queues=("growing",)), rerunnable=False),
        ]
    )
    return events.Submit(rng.choice(OWNERS), "users", spec)


def _dependencies(world, array):
    rng, last = world.rng, world.spooler.state.last_job
    jobs = world.spooler.history()[0] | world.spooler.state.jobs
    found = []
    for _ in range(rng.choice([0, 0, 0, 1, 2]) if last else 0):
        other = rng.randint(max(1, last - 6), last)
        each_task = bool(array) and jobs[other].spec.array == array and rng.random() < 0.7
        tree = not each_task and rng.random() < 0.3
        found.append(Dependency(other, rng.choice(list(Condition)), each_task, tree))
    return tuple(found)


def meddle(world):
    rng, state = world.rng, world.spooler.state
    job = rng.choice([*state.running, *state.running, *state.jobs] or [1])
    tasks = rng.choice([None, None, TaskSet.span(1, 2)])
    if rng.random() < 0.1:
        return events.Cancel(job, tasks, "root", force=True)
    if rng.random() < 0.1:
        return events.Stop(job, tasks, "root", HoldReason(NO_TASKS, 0, "held", 1))
    return rng.choice(ON_TASKS)(job, tasks, "root")


def look_at_children(world):
    running = [a.id for tasks in world.spooler.state.running.values() for a in tasks.values()]
    return events.Waits(world.rng.choice(running), 0) if running else events.Tick()


def administer(world):
    rng, node = world.rng, world.rng.choice(list(world.hosts))
    if rng.random() < 0.2:
        return events.ClearNode(node)
    if rng.random() < 0.5:
        return events.Drain(node, rng.choice(["", "", "repairs"]))
    return events.SwitchQueue("plain", node, suspended=rng.random() < 0.3, clear_error=True)


def tidy_up(state):
    """All that a person would do for jobs that wait for one."""
    for node in state.nodes.values():
        yield events.Drain(node.name, "")
        for queue in state.site.queues:
            yield events.SwitchQueue(queue, node.name, suspended=False, clear_error=True)
    for number in list(state.jobs):
        for remedy in (events.ReleaseHold, events.Resume, events.ClearError):
            yield remedy(number, None, "root")
        job = state.jobs[number]
        if job.stuck & job.waiting:
            yield events.Cancel(number, job.stuck & job.waiting, "root")
