"""The options of sbatch, salloc and srun, and the variables that stand for them."""

from spooler.dialects.options import Option
from spooler.dialects.slurm.words import COMMON, refused

_LEAVE_OUT = "leave it out"
_ONE_THREAD = "each CPU counts as a core with one thread"

_OF_A_JOB = (
    Option("job-name", "NAME", "name the job", letter="J"),
    Option("partition", "NAMES", "run in one of these queues", letter="p"),
    Option("time", "TIME", "limit the run time", letter="t"),
    Option("time-min", "TIME", "accepted; the job gets all of --time"),
    Option("ntasks", "N", "ask for room for N tasks", letter="n"),
    Option("cpus-per-task", "N", "give each task N CPUs", letter="c"),
    Option("nodes", "N[-M]", "spread the tasks over N nodes", letter="N"),
    Option("ntasks-per-node", "N", "put N tasks on each node"),
    Option("tasks-per-node", "N", "the same", same_as="ntasks-per-node"),
    Option("mincpus", "N", "ask for N CPUs or more on each node"),
    Option("exclusive", "[user]", "take whole nodes"),
    Option("overcommit", "", "let the tasks on a node share their CPUs", letter="O"),
    Option("oversubscribe", "", "accepted; CPUs are never shared between jobs", letter="s"),
    Option("use-min-nodes", "", "accepted; a range of nodes gives the fewest that serve"),
    Option("ntasks-per-core", "1", f"accepted; {_ONE_THREAD}"),
    Option("threads-per-core", "1", f"accepted; {_ONE_THREAD}"),
    Option("hint", "KIND", f"accepted; {_ONE_THREAD}"),
    Option("distribution", "block|cyclic", "choose the order of ranks over nodes", letter="m"),
    Option("mem", "SIZE", "ask for this much memory on each node"),
    Option("mem-per-cpu", "SIZE", "ask for this much for each CPU"),
    Option("mem-per-gpu", "SIZE", "ask for this much for each GPU"),
    Option("tmp", "SIZE", "use nodes with this much room in /tmp"),
    Option("gres", "LIST", "ask for gpu[:TYPE][:N], or a consumable, on each node"),
    Option("gpus", "N", "ask for N GPUs in all; TYPE:N names their model", letter="G"),
    Option("gpus-per-node", "N", "ask for N on each node"),
    Option("gpus-per-task", "N", "ask for N for each task"),
    Option("cpus-per-gpu", "N", "ask for N CPUs for each GPU"),
    Option("licenses", "LIST", "ask for NAME[:N] of the site's consumables", letter="L"),
    Option("constraint", "FEATURES", "use nodes with these features", letter="C"),
    Option("nodelist", "HOSTS", "use these nodes", letter="w"),
    Option("exclude", "HOSTS", "avoid these nodes", letter="x"),
    Option("dependency", "LIST", "wait for other jobs", letter="d"),
    Option("begin", "TIME", "start no sooner than this", letter="b"),
    Option("hold", "", "wait for `scontrol release`", letter="H"),
    Option("nice", "[N]", "lower the priority by N, or by 100"),
    Option("signal", "SIGNAL@SECONDS", "warn before the time limit; B:SIGNAL warns the script"),
    Option("chdir", "DIR", "run in this directory", letter="D"),
    Option("mail-type", "TYPES", "send mail at BEGIN, END, FAIL, TIME_LIMIT_80 and the like"),
    Option("mail-user", "ADDRESS", "send it there"),
    Option("account", "NAME", "kept and shown", letter="A"),
    Option("qos", "NAME", "kept and shown", letter="q"),
    Option("comment", "TEXT", "kept and shown"),
    Option("wckey", "NAME", "kept and shown"),
    Option("quiet", "", "print no news of the job", letter="Q"),
    Option("help", "", "show this text", letter="h"),
    *COMMON[1:],
    *refused("bpspool has no reservations; leave it out, or see `bpspool claim`", "reservation"),
    *refused("use --nice", "priority"),
    *refused("use --nodelist", "F,nodefile"),
    *refused("use --constraint", "prefer cluster-constraint"),
    *refused("use --time and --begin", "deadline"),
    *refused("submit the job as that user", "uid gid"),
    *refused("start the container in the job's script", "container"),
    *refused("use --nodes and --ntasks-per-node", "spread-job contiguous switches"),
    *refused(
        "bpspool knows no sockets or cores; ask with --ntasks-per-node and --cpus-per-task",
        "B,extra-node-info sockets-per-node cores-per-socket ntasks-per-socket gpus-per-socket "
        "ntasks-per-gpu S,core-spec thread-spec",
    ),
    *refused(
        _LEAVE_OUT,
        "k,no-kill acctg-freq bb bbf cpu-freq delay-boot gpu-bind gpu-freq gres-flags mcs-label "
        "mem-bind network power profile propagate reboot x11",
    ),
)
_OF_STREAMS = (
    Option("output", "PATTERN", "write standard output there", letter="o"),
    Option("error", "PATTERN", "write standard error there", letter="e"),
    Option("input", "PATTERN", "read standard input from there", letter="i"),
    Option("open-mode", "append|truncate", "say how those files are opened"),
    Option("export", "LIST", "pass ALL variables, NONE, or each NAME[=VALUE]"),
)
_IMMEDIATE = Option("immediate", "[1]", "give up unless it can start at once", letter="I")

SBATCH = (
    Option("wrap", "COMMAND", "run this shell command in place of a script"),
    Option("array", "INDICES", "run a task for each, as in 0-9,20-40:5%4", letter="a"),
    Option("parsable", "", "print only the job's id"),
    Option("wait", "", "return when the job has ended, with its status", letter="W"),
    Option("test-only", "", "check the job, and submit nothing"),
    Option("requeue", "", "run it again if its node is lost; the default"),
    Option("no-requeue", "", "never run it again"),
    Option("kill-on-invalid-dep", "yes|no", "cancel it if a dependency can never be met"),
    Option("get-user-env", "[MODE]", "accepted; a job with --export=NONE reads the login files"),
    Option("wait-all-nodes", "0|1", "accepted; all nodes are ready when a job starts"),
    Option("ignore-pbs", "", "submit a script that has only #PBS lines"),
    Option("workdir", "DIR", "an old name of --chdir", same_as="chdir"),
    *_OF_STREAMS,
    *_OF_A_JOB,
    *refused("use --export", "export-file"),
    *refused("use --constraint", "batch"),
)
SALLOC = (
    _IMMEDIATE,
    Option("no-bell", "", "accepted; it never rings"),
    Option("wait-all-nodes", "0|1", "accepted; all nodes are ready when a job starts"),
    *_OF_A_JOB,
    *refused("submit a job that sleeps, and use `srun --jobid`", "no-shell"),
    *refused(_LEAVE_OUT, "bell K,kill-command get-user-env"),
)
SRUN = (
    Option("label", "", "start each line of output with its task's rank", letter="l"),
    Option("unbuffered", "", "pass on output without waiting for whole lines", letter="u"),
    Option("pty", "", "give the one task a terminal"),
    Option("kill-on-bad-exit", "[0|1]", "end all tasks when one fails", letter="K"),
    Option("wait", "SECONDS", "end all tasks this long after the first has ended", letter="W"),
    Option("exact", "", "bind the tasks to the CPUs that they asked for"),
    Option("overlap", "", "share CPUs with other steps"),
    Option("relative", "N", "start at the job's node of this number", letter="r"),
    Option("jobid", "ID", "start a step in this job"),
    Option("mpi", "pmi2|none|list", "say how the ranks of an MPI program find each other"),
    Option("cpu-bind", "KIND", "bind tasks to cores or threads, or to none"),
    Option("cpu_bind", "KIND", "the same", same_as="cpu-bind"),
    Option("preserve-env", "", "leave the job's counts of tasks and nodes as they are", letter="E"),
    Option("disable-status", "", "accepted; Ctrl-C goes to the tasks at once", letter="X"),
    Option("quit-on-interrupt", "", "the same", same_as="disable-status"),
    Option("test-only", "", "check the job, and submit nothing"),
    _IMMEDIATE,
    *_OF_STREAMS,
    *_OF_A_JOB,
    *refused("start a script that looks at $SLURM_PROCID", "multi-prog"),
    *refused("run it in the task's own script", "prolog epilog task-prolog task-epilog"),
    *refused("nodes see the job's files; leave it out", "bcast bcast-exclude compress send-libs"),
    *refused(
        _LEAVE_OUT,
        "T,threads Z,no-allocate accel-bind het-group msg-timeout resv-ports slurmd-debug",
    ),
)

_VARIABLES = {
    "ACCOUNT": "account",
    "CONSTRAINT": "constraint",
    "CPUS_PER_GPU": "cpus-per-gpu",
    "EXCLUSIVE": "exclusive",
    "GPUS": "gpus",
    "GPUS_PER_NODE": "gpus-per-node",
    "GPUS_PER_TASK": "gpus-per-task",
    "GRES": "gres",
    "HINT": "hint",
    "MEM_PER_CPU": "mem-per-cpu",
    "MEM_PER_GPU": "mem-per-gpu",
    "MEM_PER_NODE": "mem",
    "OVERCOMMIT": "overcommit",
    "PARTITION": "partition",
    "QOS": "qos",
    "SIGNAL": "signal",
    "THREADS_PER_CORE": "threads-per-core",
    "TIMELIMIT": "time",
    "WCKEY": "wckey",
}
_OF_SBATCH_ALONE = {
    "ARRAY_INX": "array",
    "DISTRIBUTION": "distribution",
    "ERROR": "error",
    "EXPORT": "export",
    "IGNORE_PBS": "ignore-pbs",
    "INPUT": "input",
    "JOB_NAME": "job-name",
    "NO_REQUEUE": "no-requeue",
    "OPEN_MODE": "open-mode",
    "OUTPUT": "output",
    "REQUEUE": "requeue",
    "WAIT": "wait",
}
SBATCH_VARIABLES = {f"SBATCH_{key}": name for key, name in (_VARIABLES | _OF_SBATCH_ALONE).items()}
SALLOC_VARIABLES = {
    f"SALLOC_{key}": name for key, name in (_VARIABLES | {"IMMEDIATE": "immediate"}).items()
}
STEP_VARIABLES = {
    "SLURM_NTASKS": "ntasks",
    "SRUN_CPUS_PER_TASK": "cpus-per-task",
    "SLURM_EXPORT_ENV": "export",
    "SRUN_EXPORT_ENV": "export",
    "SLURM_CPU_BIND": "cpu-bind",
    "SLURM_DISTRIBUTION": "distribution",
    "SLURM_EXACT": "exact",
    "SLURM_KILL_BAD_EXIT": "kill-on-bad-exit",
    "SLURM_LABELIO": "label",
    "SLURM_MPI_TYPE": "mpi",
    "SLURM_OPEN_MODE": "open-mode",
    "SLURM_OVERLAP": "overlap",
    "SLURM_STDERRMODE": "error",
    "SLURM_STDINMODE": "input",
    "SLURM_STDOUTMODE": "output",
    "SLURM_UNBUFFEREDIO": "unbuffered",
    "SLURM_WAIT": "wait",
}
_OF_A_NEW_SRUN = {"DEPENDENCY": "dependency", "IMMEDIATE": "immediate", "JOB_NAME": "job-name"}
SRUN_VARIABLES = {
    f"SLURM_{key}": name for key, name in (_VARIABLES | _OF_A_NEW_SRUN).items()
} | STEP_VARIABLES
# Slurm's srun takes these in a job too, and there they do nothing.
NOT_FOR_STEPS = (
    *("account", "begin", "comment", "dependency", "hold", "licenses", "mail-type"),
    *("mail-user", "mincpus", "nice", "partition", "qos", "signal", "time-min", "wckey"),
)
