"""Times programs and files that only the master has: in its /tmp, which no node shares."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from benchmarks.remote import exec_ms
from benchmarks.timing import Failure, call, median

_RUN = ("bpspool", "run")
_MIB = 256
_ROUNDS = 5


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


class View:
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

    def view_read_mb_s(self) -> float:
        with self._files() as way:
            return _read_mb_s(*way)

    def view_write_mb_s(self) -> float:
        with self._files() as way:
            return _write_mb_s(*way)

    @contextmanager
    def _files(self) -> Iterator[tuple[Path, Path, str, Sequence[str]]]:
        """The grant has a whole node, as the peer has a whole host."""
        via = ("as-user", "alice", *_RUN, "--slots", "4")
        with _masters_folder() as folder:
            _expect_move(f"{shutil.copy('/bin/uname', folder / 'heavy')} -n", via)
            yield folder, folder, shutil.copy("/bin/dd", f"{folder}/heavy-dd"), via


class Sshfs:
    """With its default options, through the peer's sshd. Only root may mount it."""

    def view_read_mb_s(self) -> float:
        with self._mounted() as (real, seen):
            return _read_mb_s(real, seen, "dd")

    def view_write_mb_s(self) -> float:
        with self._mounted() as (real, seen):
            return _write_mb_s(real, seen, "dd")

    @contextmanager
    def _mounted(self) -> Iterator[tuple[Path, Path]]:
        with _masters_folder() as real, _masters_folder() as seen:
            mount = ["sshfs", "-o", "ssh_command=as-user alice ssh", f"master:{real}", str(seen)]
            if subprocess.run(mount, stdout=subprocess.DEVNULL).returncode:
                raise Failure("sshfs could not mount")
            try:
                yield real, seen
            finally:
                call("umount", str(seen))
