"""Lists the files of this Python, with its C library, for a host whose own cannot run the build."""

import os
import re
import subprocess
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path

from spooler.model.refusal import Refusal

_STANDARD = Path(sysconfig.get_path("stdlib"))
_UNWANTED = re.compile(
    r"__pycache__|(site|dist)-packages|config-.*|_?test.*|idlelib|_?tkinter.*|turtle.*|ensurepip"
)
_LIBRARY = re.compile(r"(?m)^\s*(?:(\S+) => )?(/.*) \(0x")
# The kernel would start the host's loader, which goes with the host's C library.
_STARTER = """#!/bin/sh
top=${0%/bin/*}
exec "$top/system/loader" --library-path "$top/system" "$top/bin/interpreter" "$@"
"""
_OWN_NAME = 'import sys\nsys.executable = sys.prefix + "/bin/python"\n'


def library_folder() -> str:
    """Where the interpreter looks for modules, below the folder that it is unpacked in."""
    return f"{sys.platlibdir}/{_STANDARD.name}"


def written_files() -> dict[str, bytes]:
    return {
        "bin/python": _STARTER.encode(),
        f"{library_folder()}/sitecustomize.py": _OWN_NAME.encode(),
    }


def copied_files(packages: Iterable[Path]) -> dict[str, Path]:
    """`packages` are the build's files, whose compiled modules need libraries too."""
    files = {"bin/interpreter": Path(sys.executable).resolve()}
    files |= {f"{library_folder()}/{path.relative_to(_STANDARD)}": path for path in _modules()}
    own = {path.resolve() for path in packages}
    compiled = [path for path in (*files.values(), *own) if path.suffix == ".so"]
    try:
        listing = subprocess.run(["ldd", files["bin/interpreter"], *compiled], capture_output=True)
    except FileNotFoundError:
        raise Refusal("this host has no ldd, to find what Python needs; install that") from None
    for name, place in _LIBRARY.findall(os.fsdecode(listing.stdout)):
        if Path(place).resolve() not in own:
            is_loader = not name or "/" in name
            files[f"system/{'loader' if is_loader else name}"] = Path(place)
    return files


def _modules() -> Iterator[Path]:
    for folder, folders, names in os.walk(_STANDARD):
        folders[:] = [name for name in folders if not _UNWANTED.fullmatch(name)]
        yield from (Path(folder, name) for name in names if not _UNWANTED.fullmatch(name))
