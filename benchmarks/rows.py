"""What is measured, on which systems, and the speed that bpspool must reach."""

from collections.abc import Mapping
from typing import NamedTuple

from benchmarks.elastic import NODES, SLOTS

CLASSIC = ("gridengine", "slurm", "htcondor")
SYSTEMS = ("bpspool", *CLASSIC, "hyperqueue", "xargs", "ssh")
LOADED = "loaded_"  # The prefix of the rows that are measured with 100,000 of bob's jobs held.
Results = Mapping[str, Mapping[str, float]]  # By system, then by row.


class Row(NamedTuple):
    name: str
    meaning: str
    peers: tuple[str, ...] = ()
    user: str = "alice"
    scene: str = ""  # A module of benchmarks.growth, which measures all its rows at once.
    nodes: int = 2
    slots: int = 8  # On all of them together.

    @property
    def is_rate(self) -> bool:
        return self.name.endswith(("_per_s", "_mb_s"))


_RUNNERS = (*CLASSIC, "hyperqueue", "xargs")
_QUEUE_ROWS = [
    Row("submit_ms", "the submit command, for a held job", CLASSIC),
    Row("round_trip_ms", "a trivial job, from submit until known to have finished", _RUNNERS),
    Row("hop_ms", "one link of a chain of 8 dependent jobs", _RUNNERS),
    Row("array_per_s", "trivial tasks of one array, on 8 slots", _RUNNERS),
    Row("status_ms", "the status command, listing 2,000 held jobs", CLASSIC),
    Row(
        "api_submits_per_s", "submits from Python: ours in batches, theirs singly", ("hyperqueue",)
    ),
]
_SCENES = {
    "agents": {
        "agents_join_s": "1,000 agents starting, until all are up",
        "agents_idle_percent": "of a core, that the spooler then uses",
        "agents_hub_percent": "of a core, that the master's agent uses for their links",
        "agents_hub_mb": "the resident memory of the master's agent",
        "agents_qhost_ms": "qhost, listing them",
        "agents_return_s": "from kill -9 of the spooler until all are up again",
    },
    "scripts": {
        "scripts_start_s": "starting 2,000 scripts, until each waits for a program on a node",
        "scripts_total_mb": "PSS that they add to the master: shells, ghosts, wardens, daemons",
        "scripts_each_kb": "the same, for one",
        "scripts_idle_percent": "of a core, that the master's two daemons use meanwhile",
        "scripts_finish_s": "from their programs' release until all are known to have finished",
    },
    "programs": {
        "programs_queue_s": "starting 5,000 programs of an elastic job, until all wait for a slot",
        "programs_each_kb": "PSS that each adds to the master, with its part of the daemons'",
        "programs_idle_percent": "of a core, that they and the master's daemons use meanwhile",
        "programs_finish_s": "from the release of 8 slots until all have run",
    },
    "history": {
        "fresh_qstat_ms": "qstat, with an empty queue and one job in the history",
        "fresh_qacct_ms": "qacct -j of that job",
        "history_restart_s": "starting the spooler, with a million jobs in the history",
        "history_store_mb": "their size on disk",
        "history_qstat_ms": "qstat beside them",
        "history_qacct_ms": "qacct -j of one of them",
        "history_qacct_name_ms": "qacct -j NAME, of the oldest",
        "history_qacct_owner_ms": "qacct -o OWNER, who has only that one",
        "history_qacct_all_ms": "qacct -o, summing them all",
        "history_condor_ms": "condor_history -limit 10",
        "history_jobs_ms": "bpspool jobs --all, by that owner",
        "history_stall_ms": "the slowest qstat during these and longer queries",
    },
}
_SMALL_STEPS = {
    "create": "creating them",
    "walk": "finding them, with their sizes",
    "read": "reading them",
    "remove": "removing them",
}
_IN_ORDER = [
    Row("held_job_kb", "the scheduler daemon's growth in memory, for each held job", CLASSIC),
    Row("exec_ms", "`true` on a node: moved, by srun in an allocation, by ssh", ("slurm", "ssh")),
    Row("srun_ms", "`srun true` in a script under salloc", ("slurm",)),
    Row("fixed_exec_ms", "the same under --slots 1, where exec_ms is in an elastic job"),
    Row("bare_start_ms", "`python -c pass`, by the Python that bpspool is installed in"),
    Row("run_true_ms", "`bpspool run true`"),
    Row("stay_ms", "what the hook adds to an exec that stays"),
    Row("stream_mb_s", "bytes out to `cat` on a node and back, encrypted", ("ssh",)),
    Row("connect_ms", "a moved program connecting to a server on the master, and its first byte"),
    Row("bare_pipeline_mb_s", "`cat < in | cat > out`, without bpspool"),
    Row("pipeline_mb_s", "the same, moved, on shared storage and in a grant of two nodes"),
    Row("pipeline_master_percent", "the master's traffic meanwhile, as a share of those bytes"),
    Row("view_exec_ms", "what a moved exec takes more if the node has only cached the program"),
    Row("bare_python_ms", "the start of a copy of Python, without bpspool"),
    Row("view_python_ms", "the same, moved to a node that has it only cached"),
    Row("view_read_mb_s", "reading the master's file: in the view, by sshfs", ("ssh",), "root"),
    Row("view_write_mb_s", "writing one", ("ssh",), "root"),
    Row("small_files_ms", "500 small files there: the next four steps together", ("ssh",), "root"),
    *(Row(f"small_{step}_ms", meaning, ("ssh",), "root") for step, meaning in _SMALL_STEPS.items()),
    Row("view_first_ms", "what a job's first program on a node takes more than a later one"),
    Row("view_first_answer_ms", "the same in a folder that only the master has"),
    Row(
        "shared_build_cpu_s", "the CPU of all hosts for `make -j8` of 200 C files in a shared home"
    ),
    Row("view_build_cpu_s", "the same in a folder that only the master has"),
    Row("bare_configure_cpu_s", "the CPU for `./configure && make -j4` of 30 C files, locally"),
    Row("configure_cpu_s", "the same under `bpspool run` with no options, over all hosts"),
    Row("stream_growth_mb", "memory gained by all hosts over a stream of 10 GB", user="root"),
    Row("waiting_kb", "PSS of a waiting script with one ghost, beyond the shell", user="root"),
    *_QUEUE_ROWS,
    Row("sbatch_ms", "submit_ms, by Slurm's commands", ("slurm",)),
    Row("squeue_ms", "status_ms, by Slurm's commands", ("slurm",)),
    Row("squeue_one_ms", "squeue -j, with that one job in the queue", ("slurm",)),
    Row("gaps_per_s", "array_per_s for an array of 100,000, after qdel -t 1-100000:2"),
    Row("million_ms", "submitting an array of a million tasks"),
    Row("dag_chain_s", "a DAG that is a chain of 100 trivial nodes", ("htcondor",)),
    Row("dag_fan_s", "a DAG that fans out to 1,000 and in again, on 8 slots", ("htcondor",)),
    Row("dag_accept_s", "condor_submit_dag, checking 100,000 nodes with VARS and a parent each"),
    Row("bare_mpi_ms", "a hello of 8 ranks, by a local mpirun"),
    Row("mpi_ms", "the same under -pe mpi 8, from submit until finished"),
    Row("refill_ms", "refilling a slot: 13,000 simulated nodes, 100,000 jobs of 100 shapes"),
    Row("pass_ms", "a full pass over them, with every match made anew"),
    Row("idle_percent", "idle slots under a saturated mix of jobs, on 64 simulated nodes"),
    Row("share_error_percent", "the worst user's distance from a fair share, relative to it"),
    Row("backlog_s", "queueing 100,000 held jobs, for the rows below", user="bob"),
    *(Row(LOADED + row.name, f"{row.name} beside them") for row in _QUEUE_ROWS),
    Row(LOADED + "condor_q_s", "condor_q -nobatch, listing them", user="bob"),
    Row(LOADED + "memory_mb", "the spooler's resident memory", user="root"),
    Row(LOADED + "restart_s", "from kill -9 of the spooler to an answer", user="root"),
    Row(
        "sweep_s",
        "1,280 programs of 2 s: by xargs -P 128, on 16 nodes of 8 slots; by parallel --sshlogin",
        ("hyperqueue", "xargs", "ssh"),
        nodes=NODES,
        slots=SLOTS,
    ),
    *(Row(*row, user="root", scene=name) for name, rows in _SCENES.items() for row in rows.items()),
]
ROWS = {row.name: row for row in _IN_ORDER}


class Target(NamedTuple):
    """`bound` is the worst that the row may be; or, given something to compare with, the least
    ratio of our speed to that of the best of `peers`, or to our own in the row `baseline`."""

    row: str
    bound: float
    peers: tuple[str, ...] = ()
    baseline: str = ""


TARGETS = [
    Target("exec_ms", 3, ("ssh",)),
    Target("exec_ms", 6, ("slurm",)),
    Target("exec_ms", 1 / 1.2, baseline="fixed_exec_ms"),
    Target("sweep_s", 0.93, ("xargs",)),
    Target("programs_each_kb", 400),
    Target("programs_idle_percent", 1),  # "None", within the clock's grain.
    Target("run_true_ms", 1 / 4, baseline="bare_start_ms"),
    Target("stay_ms", 0.3),
    Target("stream_mb_s", 1.2, ("ssh",)),
    Target("stream_growth_mb", 10),  # "Flat": a thousandth of the stream.
    Target("pipeline_mb_s", 0.9, baseline="bare_pipeline_mb_s"),
    Target("pipeline_master_percent", 1),
    Target("view_exec_ms", 10),
    Target("view_python_ms", 1 / 2, baseline="bare_python_ms"),
    Target("view_read_mb_s", 1.2, ("ssh",)),
    Target("view_write_mb_s", 1.2, ("ssh",)),
    Target("small_files_ms", 2, ("ssh",)),
    *(Target(f"small_{step}_ms", 1, ("ssh",)) for step in _SMALL_STEPS),
    Target("view_first_ms", 5),
    Target("view_build_cpu_s", 1 / 1.5, baseline="shared_build_cpu_s"),
    Target("configure_cpu_s", 1 / 1.5, baseline="bare_configure_cpu_s"),
    Target("waiting_kb", 1000),
    Target("submit_ms", 1, CLASSIC),
    Target("round_trip_ms", 10, CLASSIC),
    Target("round_trip_ms", 1 / 1.3, ("hyperqueue",)),
    Target("hop_ms", 3, CLASSIC),
    Target("array_per_s", 10, CLASSIC),
    Target("array_per_s", 1.3, ("hyperqueue",)),
    Target("gaps_per_s", 1 / 1.2, baseline="array_per_s"),
    Target("status_ms", 1, CLASSIC),
    *(Target(row, 2, ("slurm",)) for row in ("sbatch_ms", "squeue_ms", "squeue_one_ms")),
    Target("srun_ms", 5, ("slurm",)),
    Target("held_job_kb", 1, CLASSIC),
    Target("api_submits_per_s", 2000),
    Target("million_ms", 100),  # "At once".
    Target("dag_chain_s", 20, ("htcondor",)),
    Target("dag_fan_s", 15, ("htcondor",)),
    Target("dag_accept_s", 5),
    Target("mpi_ms", 1 / 1.5, baseline="bare_mpi_ms"),
    Target("refill_ms", 5),
    Target("pass_ms", 1000),
    Target("idle_percent", 5),
    Target("share_error_percent", 5),
    *(Target(LOADED + row.name, 1 / 1.2, baseline=row.name) for row in _QUEUE_ROWS),
    Target(LOADED + "condor_q_s", 5.2),
    Target(LOADED + "memory_mb", 400),
    Target(LOADED + "restart_s", 5),
    Target("agents_idle_percent", 5),
    Target("agents_return_s", 10),
    Target("scripts_each_kb", 1000),
    Target("history_qstat_ms", 1 / 1.2, baseline="fresh_qstat_ms"),  # "No slower", within noise.
    Target("history_qacct_ms", 1 / 1.2, baseline="fresh_qacct_ms"),
    Target("history_restart_s", 5),
    Target("history_stall_ms", 100),
]


class Verdict(NamedTuple):
    row: str
    against: str  # A peer or a baseline row, and then the figures are ratios of speed; or empty.
    found: float
    wanted: float
    met: bool


def judge(target: Target, results: Results) -> Verdict | None:
    """None if the run did not measure what the target is about."""
    row, ours = ROWS[target.row], results.get("bpspool", {})
    if row.name not in ours:
        return None
    value = ours[row.name]
    if not target.peers and not target.baseline:
        met = value >= target.bound if row.is_rate else value < target.bound
        return Verdict(row.name, "", value, target.bound, met)
    others = {peer: results.get(peer, {}).get(row.name) for peer in target.peers}
    others[target.baseline] = ours.get(target.baseline)
    ratios = {
        name: value / other if row.is_rate else other / value
        for name, other in others.items()
        if other
    }
    if not ratios:
        return None
    best = min(ratios, key=ratios.__getitem__)
    return Verdict(row.name, best, ratios[best], target.bound, ratios[best] >= target.bound)


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def plan(words: list[str]) -> dict[str, list[str]]:
    """The rows to measure on each system. Naming no system, or no row, means all of them."""
    systems = [system for system in SYSTEMS if system in words] or SYSTEMS
    rows = {word for word in words if word in ROWS} or set(ROWS)
    rows |= {target.baseline for target in TARGETS if target.row in rows}
    rows |= {name for scene in _SCENES.values() if rows & scene.keys() for name in scene}
    if any(row.startswith(LOADED) for row in rows):
        rows.add("backlog_s")
    chosen = {
        system: [r.name for r in _IN_ORDER if r.name in rows and system in ("bpspool", *r.peers)]
        for system in systems
    }
    return {system: names for system, names in chosen.items() if names}
