"""Times programs and files that only the master has: in its /tmp, which no node shares."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import sysconfig
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks import small_files
from benchmarks.remote import exec_ms, times_ms
from benchmarks.timing import Failure, busy_seconds, call, median

_RUN = ("bpspool", "run")
_MIB = 256
_ROUNDS = 5
_SOURCES, _HEADERS = 200, 20
_MAKEFILE = """all: $(patsubst %.c,%.o,$(wildcard *.c))
\t$(CC) -shared -o all.so $^
CFLAGS = -O1 -fPIC -Iinclude
"""
_FUNCTION = """int f{0}_{1}(char *text) {{
    int sum = 0;
    for (size_t i = 0; i < strlen(text); i++) sum += mix{2}(text[i]) + printf("%d", sum);
    return sum;
}}
"""


class Way(NamedTuple):
    """To a folder of the master's."""

    real: Path
    seen: Path
    dd: str = "dd"
    via: Sequence[str] = ()


@contextmanager
def _masters_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        shutil.chown(name, "alice")
        yield Path(name)


def _expect_move(command: str, via: Sequence[str] = _RUN) -> None:
    if not call(*via, "sh", "-c", f"{command} | cat").startswith("node"):
        raise Failure(f"{command} stayed on the master; see bpspool doctor")


def _python_ms(via: Sequence[str]) -> float:
    """Of a copy of this Python and its library, as pyenv or conda would install it."""
    with _masters_folder() as prefix:
        library = Path(sysconfig.get_path("stdlib"))
        shutil.copytree(library, prefix / "lib" / library.name, symlinks=True)
        (prefix / "bin").mkdir()
        python = shutil.copy(os.path.realpath(sys.executable), f"{prefix}/bin")
        if call(python, "-c", "import sys; print(sys.prefix)").strip() != str(prefix):
            raise Failure("the copy of Python does not use its own library")
        if via:
            _expect_move(f"{python} -c 'import os; print(os.uname().nodename)'")
        return exec_ms(f"{python} -c pass", via)


def _read_mb_s(real: Path, seen: Path, dd: str, via: Sequence[str] = ()) -> float:
    """Each round has a name of its own, so that nothing comes from the reader's cache."""
    (real / "in").write_bytes(os.urandom(1 << 20) * _MIB)
    for number in range(_ROUNDS):
        os.link(real / "in", real / f"in{number}")
    copy = f"{dd} if={seen}/in$round of=/dev/null bs=1M 2>&1 | grep -c '^{_MIB}+0 .* in' >/dev/null"
    return (_MIB << 20) / 1000 / exec_ms(copy, via, _ROUNDS)


def _write_mb_s(real: Path, seen: Path, dd: str, via: Sequence[str] = ()) -> float:
    copy = f"{dd} if=/dev/zero of={seen}/out bs=1M count={_MIB} status=none"
    taken = exec_ms(copy, via, _ROUNDS)
    if (real / "out").stat().st_size != _MIB << 20:
        raise Failure("bytes were lost")
    return (_MIB << 20) / 1000 / taken


def _first_ms(directory: Path) -> float:
    heavy = shutil.copy("/bin/uname", Path("heavy").absolute())
    _expect_move(f"{heavy} -n")
    command = f"(cd {directory}; exec {heavy}) >/dev/null"

    def extra() -> float:
        first, *later = times_ms(command, (*_RUN, "--slots", "1"), 6)
        return first - statistics.median(later)

    return median(extra, 15, least=5)


def _write_project(folder: Path) -> None:
    """Each source includes three of the system's headers and five of the project's."""
    (folder / "include").mkdir()
    (folder / "Makefile").write_text(_MAKEFILE)
    for number in range(_HEADERS):
        text = f"static inline int mix{number}(int x) {{ return x * {number} ^ x >> 3; }}\n"
        (folder / f"include/h{number}.h").write_text(text)
    for number in range(_SOURCES):
        used = [(number + step) % _HEADERS for step in range(5)]
        lines = [f"#include <{name}.h>\n" for name in ("stdio", "stdlib", "string")]
        lines += [f'#include "h{header}.h"\n' for header in used]
        lines += [_FUNCTION.format(number, each, used[each % 5]) for each in range(10)]
        (folder / f"s{number}.c").write_text("".join(lines))


def _build_cpu_s(folder: Path) -> float:
    """The compiler's temporary files lie beside the sources, as in a home."""
    _write_project(folder)
    script = f"cd {folder}; TMPDIR=$PWD make -s -j8"

    def build() -> float:
        for made in folder.glob("*.*o"):
            made.unlink()
        before = busy_seconds()
        call(*_RUN, "--slots", "8", "sh", "-ec", script)
        return busy_seconds() - before

    return median(build, 3, least=2)


class Files(ABC):
    """The rows that the view and sshfs have in common."""

    @abstractmethod
    def _way(self) -> AbstractContextManager[Way]: ...

    def view_read_mb_s(self) -> float:
        with self._way() as way:
            return _read_mb_s(*way)

    def view_write_mb_s(self) -> float:
        with self._way() as way:
            return _write_mb_s(*way)

    def _small_ms(self, *steps: str) -> float:
        def sample() -> float:
            with self._way() as way:
                said = call(*way.via, "/usr/bin/python3", small_files.__file__, str(way.seen))
            host, milliseconds = json.loads(said)
            if way.via and not host.startswith("node"):
                raise Failure("Python stayed on the master; see bpspool doctor")
            return float(sum(milliseconds[step] for step in steps))

        return median(sample, _ROUNDS)

    def small_files_ms(self) -> float:
        return self._small_ms(*small_files.STEPS)

    def small_create_ms(self) -> float:
        return self._small_ms("create")

    def small_walk_ms(self) -> float:
        return self._small_ms("walk")

    def small_read_ms(self) -> float:
        return self._small_ms("read")

    def small_remove_ms(self) -> float:
        return self._small_ms("remove")


class View(Files):
    def view_first_ms(self) -> float:
        return _first_ms(Path.cwd())

    def view_first_answer_ms(self) -> float:
        with _masters_folder() as folder:
            return _first_ms(folder)

    def shared_build_cpu_s(self) -> float:
        return _build_cpu_s(Path.cwd())

    def view_build_cpu_s(self) -> float:
        with _masters_folder() as folder:
            return _build_cpu_s(folder)

    def view_exec_ms(self) -> float:
        with _masters_folder() as folder:
            lacked, had = (shutil.copy("/bin/uname", f"{at}/heavy") for at in (folder, Path.cwd()))
            for program in lacked, had:
                _expect_move(f"{program} -n")

            def extra() -> float:
                lacked_ms, had_ms = (exec_ms(f"{p} >/dev/null", _RUN, 31) for p in (lacked, had))
                return lacked_ms - had_ms

            return median(extra, 15, least=5)

    def bare_python_ms(self) -> float:
        return _python_ms(())

    def view_python_ms(self) -> float:
        return _python_ms(_RUN)

    @contextmanager
    def _way(self) -> Iterator[Way]:
        """The grant has a whole node, as the peer has a whole host."""
        via = ("as-user", "alice", *_RUN, "--slots", "4")
        with _masters_folder() as folder:
            _expect_move(f"{shutil.copy('/bin/uname', folder / 'heavy')} -n", via)
            yield Way(folder, folder, shutil.copy("/bin/dd", f"{folder}/heavy-dd"), via)


class Sshfs(Files):
    """With its default options, through the peer's sshd. Only root may mount it."""

    @contextmanager
    def _way(self) -> Iterator[Way]:
        with _masters_folder() as real, _masters_folder() as seen:
            mount = ["sshfs", "-o", "ssh_command=as-user alice ssh", f"master:{real}", str(seen)]
            if subprocess.run(mount, stdout=subprocess.DEVNULL).returncode:
                raise Failure("sshfs could not mount")
            try:
                yield Way(real, seen)
            finally:
                call("umount", str(seen))
