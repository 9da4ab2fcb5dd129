"""Compiles the C programs: for the wheel, or in place with `python hatch_build.py [PROGRAM...]`.

Each folder in a package's native/ is one program, except lib/, which has the libraries that they
share, and bin/, which receives them. CC and CFLAGS are honoured.
"""

import os
import platform
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).resolve().parent
LIBRARY = ROOT / "nodeagent/native/lib"
EXTRA_FLAGS = shlex.split(os.environ.get("CFLAGS", ""))
COMPILER = [
    *shlex.split(os.environ.get("CC", "cc")),
    *("-std=gnu11", "-O2", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-fPIC", "-fvisibility=hidden"),
    *("-fstack-protector-strong", "-ffunction-sections", "-fdata-sections"),
    *EXTRA_FLAGS,
]
# Each library, with those that it may use. Only their headers are on its include path.
LIBRARIES = {
    "base": (),
    "exec": (),  # Safe in a signal handler and in a vfork child, since the hook links it.
    "view": ("base",),
    "stream": ("base", "exec"),
    "root": ("base",),  # Runs with root's rights.
}


class Target(NamedTuple):
    libraries: tuple[str, ...] = ()
    shared_name: str = ""  # Of a shared object. A program has its folder's name.
    flags: tuple[str, ...] = ()
    loads_libraries: bool = False  # Then it cannot be static.


# The hook has these for programs, and reaches the kernel itself through hook/system_calls.c.
HOOKS_OWN_CALLS = ["open", "fcntl", "close", "write", "dup2", "access", "faccessat"]
HOOKS_OWN_CALLS += ["unlink", "symlink"]
if sys.maxsize > 2**32:
    HOOKS_OWN_CALLS += ["lseek", "pwrite", "stat", "fstat", "fstatat"]
    HOOKS_OWN_CALLS += ["__xstat", "__fxstat", "__fxstatat"]

TARGETS = {
    "client": Target(("base", "exec")),
    "drmaa": Target((), "libdrmaa.so", ("-Wl,-soname,libdrmaa.so.1", "-pthread", "-ldl")),
    "hook": Target(
        ("exec",),
        "hook.so",
        (
            *("-Wl,-z,initfirst,-z,now,-z,noseparate-code", "-ldl"),
            *(f"-Wl,--wrap={name}" for name in HOOKS_OWN_CALLS),
        ),
    ),
    "ghost": Target(("base", "exec", "stream")),
    "srun": Target(("exec",)),
    "keeper": Target(("base", "exec", "stream", "root")),
    "connector": Target(("base", "exec")),
    "socket_call": Target(("exec",), loads_libraries=True),
    "warden": Target(("base", "exec", "root")),
    "log_writer": Target(("base", "root")),
    "tunnel": Target(("base", "stream", "root"), flags=("-ldl",), loads_libraries=True),
    "mpich_workaround": Target((), "mpich_workaround.so", ("-U_FORTIFY_SOURCE", "-ldl")),
    "owner_server": Target(("base", "exec")),
    "pid_namespace": Target(("base", "root")),
    "view_mounter": Target(("base", "root")),
    "viewfs": Target(("base", "view"), flags=("-pthread",)),
    "view_server": Target(("base", "view"), flags=("-pthread",)),
}


def check_libc() -> None:
    """The hook stands in for glibc's own functions, and 2.28 is the first with statx."""
    name, version = platform.libc_ver()
    if name != "glibc" or tuple(map(int, version.split(".")[:2])) < (2, 28):
        found = f"glibc {version}" if name == "glibc" else "another libc"
        sys.exit(f"bpspool: this host has {found}; use one with glibc 2.28 or later")


def links_statically(scratch: Path) -> bool:
    """A static program starts sooner and ignores users' preloads, but needs libc.a."""
    probe = [*COMPILER, "-static", "-xc", "-", "-o", str(scratch / "probe")]
    done = subprocess.run(probe, input=b"int main(void) { return 0; }", capture_output=True)
    return done.returncode == 0


def include_flags(libraries: tuple[str, ...]) -> list[str]:
    return [f"-I{LIBRARY / name}" for name in libraries]


def archive_library(name: str, scratch: Path) -> Path:
    folder, archive = scratch / name, scratch / f"{name}.a"
    if not archive.exists():
        folder.mkdir()
        sources = (LIBRARY / name).glob("*.c")
        compile_all = [*COMPILER, *include_flags(LIBRARIES[name]), "-c", *sources]
        subprocess.run(compile_all, cwd=folder, check=True)
        subprocess.run(["ar", "rcs", archive, *sorted(folder.glob("*.o"))], check=True)
    return archive


def link_program(folder: Path, scratch: Path, static: bool) -> None:
    libraries, shared_name, flags, loads_libraries = TARGETS[folder.name]
    flags += ("-shared",) if shared_name else ("-static",) if static and not loads_libraries else ()
    target = folder.parent / "bin" / (shared_name or folder.name)
    target.parent.mkdir(exist_ok=True)
    fresh = target.with_name(f".{target.name}.{os.getpid()}")  # A running copy must stay whole.
    archives = [archive_library(name, scratch) for name in reversed(libraries)]
    inputs = [*include_flags(libraries), *sorted(folder.glob("*.c")), *archives]
    subprocess.run([*COMPILER, *inputs, "-Wl,--gc-sections", *flags, "-o", fresh], check=True)
    fresh.chmod(0o755)
    fresh.replace(target)


def build(names: list[str]) -> None:
    check_libc()
    folders = {source.parent for source in ROOT.glob("*/native/*/*.c")}
    chosen = sorted(folder for folder in folders if folder.name in names or not names)
    libraries = {name for folder in chosen for name in TARGETS[folder.name].libraries}
    with tempfile.TemporaryDirectory() as temporary, ThreadPoolExecutor(os.cpu_count()) as pool:
        try:
            scratch = Path(temporary)
            static = links_statically(scratch)
            list(pool.map(lambda name: archive_library(name, scratch), libraries))
            list(pool.map(lambda folder: link_program(folder, scratch, static), chosen))
        except FileNotFoundError as error:
            sys.exit(f"bpspool: {error.filename} is missing; install gcc and libc6-dev")
        except subprocess.CalledProcessError:
            sys.exit("bpspool: the C programs did not compile; the compiler's message is above")


class NativeBuild(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        build([])
        system = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data.update(pure_python=False, tag=f"py3-none-{system}")
        if version == "editable":  # A copy of conf/ would shadow the checkout's package.
            self.build_config.force_include.clear()


if __name__ == "__main__":
    build(sys.argv[1:])
