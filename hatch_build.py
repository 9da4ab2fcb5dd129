"""Compiles the C programs: for the wheel, or in place with `python hatch_build.py [PROGRAM...]`.

Each folder in a package's native/ is one program, except lib/, which they all may link, and bin/,
which receives them. CC and CFLAGS are honoured.
"""

import os
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).resolve().parent
LIBRARY = ROOT / "nodeagent/native/lib"
EXTRA_FLAGS = shlex.split(os.environ.get("CFLAGS", ""))
COMPILER = [
    *shlex.split(os.environ.get("CC", "cc")),
    *("-std=gnu11", "-O2", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-fPIC", "-fvisibility=hidden"),
    *("-fstack-protector-strong", "-ffunction-sections", "-fdata-sections", f"-I{LIBRARY}"),
    *EXTRA_FLAGS,
]
SHARED = {
    "hook": ("hook.so", ["-shared", "-Wl,-z,initfirst,-z,now,-z,noseparate-code", "-ldl"]),
    "finalize": ("finalize.so", ["-shared", "-U_FORTIFY_SOURCE", "-ldl"]),
    "lens": ("libfusemod_lens.so", ["-shared", "-pthread"]),
    "asides": ("asides.so", ["-shared", "-U_FORTIFY_SOURCE"]),
}


def links_statically(scratch: Path) -> bool:
    """A static program starts sooner and ignores users' preloads, but needs libc.a."""
    probe = [*COMPILER, "-static", "-xc", "-", "-o", str(scratch / "probe")]
    done = subprocess.run(probe, input=b"int main(void) { return 0; }", capture_output=True)
    return done.returncode == 0


def archive_library(scratch: Path) -> Path:
    archive = scratch / "lib.a"
    subprocess.run([*COMPILER, "-c", *LIBRARY.glob("*.c")], cwd=scratch, check=True)
    subprocess.run(["ar", "rcs", archive, *sorted(scratch.glob("*.o"))], check=True)
    return archive


def link_program(folder: Path, archive: Path, static: bool) -> None:
    name, flags = SHARED.get(folder.name, (folder.name, ["-static"] if static else []))
    target = folder.parent / "bin" / name
    target.parent.mkdir(exist_ok=True)
    fresh = target.with_name(f".{name}.{os.getpid()}")  # A running copy must not be overwritten.
    sources = sorted(folder.glob("*.c"))
    link = [*COMPILER, *sources, archive, "-Wl,--gc-sections", *flags, "-o", fresh]
    subprocess.run(link, check=True)
    fresh.chmod(0o755)
    fresh.replace(target)


def build(names: list[str]) -> None:
    folders = {source.parent for source in ROOT.glob("*/native/*/*.c")} - {LIBRARY}
    with tempfile.TemporaryDirectory() as scratch:
        try:
            archive = archive_library(Path(scratch))
            static = links_statically(Path(scratch))
            for folder in sorted(folders):
                if folder.name in names or not names:
                    link_program(folder, archive, static)
        except FileNotFoundError as error:
            sys.exit(f"bpspool: {error.filename} is missing; install gcc and libc6-dev")
        except subprocess.CalledProcessError:
            sys.exit("bpspool: the C programs did not compile; the compiler's message is above")


class NativeBuild(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        build([])
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data.update(pure_python=False, tag=f"py3-none-{platform}")
        if version == "editable":  # A copy of conf/ would shadow the checkout's package.
            self.build_config.force_include.clear()


if __name__ == "__main__":
    build(sys.argv[1:])
