"""All that bpspool knows about particular tools and systems, apart from conf/default.rules.

process/rule_table.py compiles these lists into the table that the hook and the ghost read, so
teaching bpspool about another tool changes this file alone.
"""

from nodeagent.moving.messages import Obstacle, Refused
from nodeagent.protocol.attempt import Permit

# Programs that stay, whatever the rules say.

OWN_PROGRAMS = ("*/nodeagent/native/bin/*", "*/spooler/native/bin/*")
# With one of these in its environment, a program also runs without the hook.
UNHOOKING_VARIABLES = {"LD_TRACE_LOADED_OBJECTS": "it only lists its libraries"}
# With one of these it stays, with the hook.
STAYING_VARIABLES = {"FAKEROOTKEY": "fakeroot's daemon serves one host only"}
# With one of these, it is an MPI rank.
RANK_VARIABLES = (b"PMIX_RANK", b"PMI_RANK", b"PMI_ID")

# GNU parallel runs its plumbing as `perl -e CODE`, often through a shell, so only the code tells
# it from a user's. These are its fingerprints.
PARALLEL_PERL = (
    "if(sysread(STDIN,$buf,1)){open(*",  # --pipe
    "while(@ARGV){sysseek(STDIN,shift,0)*",  # --pipe-part
    "$bash=shift;$csh=shift;*",  # --cat
    "($s,$c,$f)=@ARGV;*",  # --fifo
    "*cattail: Cannot open*",  # --compress
    "*$okq*Thread::Queue*",  # --shard, --bin
    "*use B;*$col0*$perlexpr*",
    'if($^O eq "*',  # --memfree, --noswap
    '$,=" "; print "@ARGV?n";',  # --shell-quote
    '*exec"*","-c",($bashfunc.*',  # --env
    "1..1 and /^(.*)CO?MM?A?N?D/*",  # The list of processes, if no parent is a shell.
    "-e $ARGV[0] or exit(1);*/Device/*",  # --limit io
    "exit (* < $_)",  # --limit load
    "@GNU_Parallel*",
    "*eval{setpriority(0,0,*exec '*', '-c', @ARGV",
    "if($pid=::open3($i,$o,$e,*",
)

# By the reason: the interpreter's name, the option that takes code, and patterns of that code.
INLINE_CODE = {"a part of GNU parallel": ("perl*", "-*e", PARALLEL_PERL)}

# Programs that scripts ask for the number of CPUs, and that the hook makes answer with the job's
# slots. A pattern is PROGRAM/ARGUMENT: the base names of the program and of its first argument.

# By the variable that gives the number. nproc prefers it to what it sees, and applies --ignore.
READS_CPU_NUMBER = {"OMP_NUM_THREADS": ("nproc/*",)}
# By the variable that is read in place of /proc/cpuinfo. So -j+1 and -j50% follow the slots too.
READS_CPUINFO = {"PARALLEL_CPUINFO": ("perl*/parallel", "perl*/sem")}
CALLS_SYSCONF = ("getconf/*",)

# Elastic jobs, whose programs may wait for a slot. These patterns are of base names.

LIMITS_TIME = ("timeout", "gtimeout", "gnutimeout")  # Its alarm is put off by its programs' waits.
PAUSES = ("sleep", "gnusleep")  # It lasts longer by the waits of its shell's programs.
# A `need` rule also matches the script that one of these is given. Its peak memory is the script's.
INTERPRETERS = (
    *(
        "python",
        "python2*",
        "python3*",
        "pypy*",
        "perl",
        "perl5*",
        "ruby*",
        "Rscript",
        "node",
        "nodejs",
        "julia",
        "java",
        "php*",
    ),
    *("lua*", "tclsh*", "octave*", "torchrun", "ipython*"),
)
# Their options that take a value which is no script, and those after which no script follows.
OPTIONS_WITH_VALUE = ("-W", "-X", "-I", "-r", "-t", "-p", "-cp", "-classpath", "--threads")
OPTIONS_WITH_CODE = ("-c", "-e", "-E", "-?e", "-??e", "--eval")
MPI_LAUNCHERS = ("mpirun", "mpirun.*", "mpiexec", "mpiexec.*", "orterun", "oshrun")
# Their options, without the dashes.
MPI_RANK_OPTIONS = ("np", "n", "c")
MPI_TWO_VALUES = ("mca", "gmca", "prtemca", "pmixmca", "env", "genv")
MPI_WITHOUT_SLOTS = (
    *("version", "V", "help", "h", "info"),
    *("H", "host", "hosts", "hostfile", "machinefile", "f", "rankfile"),
)

# The descendants of a moved program.

# What a program starts as a part of itself. On a node these stay with it, unless a rule says move.
HELPERS = ("*/libexec/*", "*/lib*/gcc/*", "as", "*-as", "ld", "ld.*", "*-ld", "*-ld.*")

_SHARES_MEMORY = "it may share memory with its parent"
_USES_A_SOCKET = "it may use a socket on its parent's node"
# Text in an argument, or in a variable that an ancestor on the node has set, keeps a child there.
DEPENDENCY_HINTS = {
    "it is a worker of its parent": (
        "from multiprocessing.",
        "--multiprocessing-fork",
        "loky.backend",
    ),
    _SHARES_MEMORY: ("/dev/shm",),
    _USES_A_SOCKET: ("localhost", "127.0.0.1", "[::1]"),
}
# So does one of these variables, unless it is empty or starts with a minus.
DEVICE_VARIABLES = {"it has its parent's GPUs": ("CUDA_VISIBLE_DEVICES",)}

# The paths that a node must see.

# Variables that hold paths, by the characters that stand between those.
PATH_VARIABLES = {
    ":": ("TMPDIR", "LD_LIBRARY_PATH", "PYTHONPATH", "PERL5LIB", "R_LIBS", "CLASSPATH"),
    ": ": ("LD_PRELOAD",),
}
# These mean on a node what they should: the program's own descriptors, and its own machine.
VALID_ANYWHERE = ("/dev/fd", "/dev/stdin", "/dev/stdout", "/dev/stderr", "/dev/tty", "/sys")
# No view serves these, so a path there counts in any variable.
UNSERVED_TREES = ("/dev/shm",)
# Libraries keep these files in /dev/shm for one program and its children, or one for each host.
OWN_MEMORY_FILES = (
    *("sem.mp-*", "sem.loky-*", "pym-*", "torch_*", "joblib_memmapping*", "PostgreSQL.*"),
    *("vader_segment*", "sm_segment*", "open_mpi*", "mpich_*", "Intel_MPI*", "ucx_*", "psm*_shm*"),
    *("nccl-*", "cuda.shm*", "rocm_smi*", "__KMP_*", "lttng-ust-*", "pulse-shm*", "libpod_*"),
    *("SYSV-postgres", "SYSV-STAR*"),  # SYSV-PROGRAM stands for all System V keys of a program.
)
# A node's own copy of a file here may stand for the master's, if the two are the same.
SYSTEM_TREES = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64"),
    *("/etc", "/opt", "/nix", "/snap"),
)
# A node with no view has its own of these besides, and no script tells a program anything by them.
# Hidden files are settings and caches, which a user may well keep on each host.
OWN_TREES = (
    *("/proc", "/sys", "/dev", "/run"),
    *("/var/run", "/var/lib", "/var/cache", "/var/log", "/var/db", "/var/spool", "*/.*"),
    "/tmp/hsperfdata_*",  # Java's list of the host's own virtual machines.
)
# Its own directory may stand for the master's only here, where the system's packages are.
PACKAGE_TREES = (
    *("/usr/bin", "/usr/sbin", "/usr/include", "/usr/share"),
    *("/usr/lib", "/usr/lib32", "/usr/lib64", "/usr/libexec"),
    *("/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix", "/snap"),
)
# A view keeps copies of software on the node. The system trees hold it, and so do these folders,
PACKAGE_FOLDERS = (
    *("*/site-packages", "*/dist-packages", "*/node_modules"),
    *("lib/perl5", "R/*-library"),
)
# and a `bin` or a `lib` that has one of these beside it, as in a venv or ~/.local.
PREFIX_SIGNS = ("pyvenv.cfg", "conda-meta", "lib/python[23]*", "lib/R")
# These files are really shared memory, so hosts take turns with them: SQLite's and LMDB's.
SHARED_MEMORY_FILES = ("*-shm", "lock.mdb", "*.mdb-lock", "*.lmdb-lock")
# What `system:` means in a rule.
SYSTEM_DIRECTORIES = tuple(
    f"{prefix}/{name}/" for prefix in ("", "/usr", "/usr/local") for name in ("bin", "sbin")
)

# Unix sockets that are about the host itself, so that a connection to one never goes to another.
HOSTS_OWN_SOCKETS = (
    *("/dev/log", "/proc/*", "*/run/systemd/*", "*/run/udev/*", "*/run/dbus/system_bus_socket"),
    *("*/nscd/socket", "*/run/nslcd/*", "/var/lib/sss/pipes/*", "*/run/munge/*"),
    *("*/run/nvidia-*", "/tmp/nvidia-mps/*"),
)

# These delete a half-written target only if the recipe's shell has died by a signal.
BUILD_TOOLS = ("make", "gmake")

_REASONS = {
    Obstacle.NODE: "{}",
    Obstacle.NO_DIRECTORY: "its directory has been removed, or has too long a name",
    Obstacle.NAMED_PIPE: "{} is a named pipe, which works on one host only",
    Obstacle.SOCKET: "{} is a socket, which works on one host only",
    Obstacle.BLOCK_DEVICE: "{} is a block device, which works on one host only",
    Obstacle.DESCRIPTOR: "its descriptor {} cannot be carried to a node",
    Obstacle.UNLISTED_DESCRIPTORS: "its descriptors cannot be listed in /proc",
    Obstacle.DESCRIPTOR_LIMIT: "`ulimit -n` leaves its ghost too few descriptors",
    Obstacle.UNREADABLE_FILE: "its descriptor {}",
    Obstacle.SHARED_OFFSET: "it shares the offset of its descriptor {} with other readers",
    Obstacle.DEPENDENCY_HINT: "{}",
    Obstacle.SHARED_MEMORY: _SHARES_MEMORY,
    Obstacle.SHARED_SOCKET: "it shares a socket with its parent",
    Obstacle.LISTENING_PARENT: _USES_A_SOCKET,
    Obstacle.HIDDEN_PARENT: "its parent cannot be inspected",
}


def children_spread(permit: Permit) -> bool:
    """Whether the heavy children of a moved program have another node to go to."""
    return bool(permit.elastic) or sum(bool(share.slots) for share in permit.shares) > 1


def reason_to_stay(refusal: Refused) -> bytes:
    return _REASONS[refusal.obstacle].encode().replace(b"{}", refusal.subject)
