"""Packs this install of bpspool, with the libraries that a node needs, into one archive."""

import functools
import hashlib
import io
import re
import tarfile
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from nodeagent.protocol.release import VERSION
from spooler.home import PACKAGE, SHIPPED_CONF
from spooler.provision import interpreter

_MASTER_ONLY = {"prometheus-client", "starlette", "uvicorn"}
_packing = threading.Lock()
_REQUIREMENT = re.compile(r"[\w.-]+")


@dataclass(frozen=True)
class Build:
    name: str  # The version and a digest of the content.
    archive: bytes  # Of a site-packages folder or of a whole Python, as .tar.gz.


def pack(with_python: bool) -> Build:
    """Each kind is packed once, however many hosts want it at the same time."""
    with _packing:
        return _pack(with_python)


@functools.cache
def _pack(with_python: bool) -> Build:
    files = dict([*_own_files(), *_library_files()])
    top, written = "", {}
    if with_python:
        top, written = f"{interpreter.library_folder()}/", interpreter.written_files()
        packages = {top + name: path for name, path in files.items()}
        files = interpreter.copied_files(files.values()) | packages
    version, digest, archive = VERSION, hashlib.sha256(), io.BytesIO()
    about = f"Metadata-Version: 2.1\nName: bpspool\nVersion: {version}\n".encode()
    with tarfile.open(fileobj=archive, mode="w:gz", compresslevel=1) as tar:

        def add(name: str, content: bytes, executable: bool) -> None:
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(content), 0o755 if executable else 0o644
            tar.addfile(member, io.BytesIO(content))
            digest.update(f"{name}\0{len(content)}\0".encode() + content)

        add(f"{top}bpspool-{version}.dist-info/METADATA", about, False)
        for name, content in written.items():
            add(name, content, True)
        for name, path in sorted(files.items()):
            if "__pycache__" not in name and name not in written and path.is_file():
                add(name, path.read_bytes(), bool(path.stat().st_mode & 0o100))
    return Build(f"{version}-{digest.hexdigest()[:12]}", archive.getvalue())


def _own_files() -> Iterator[tuple[str, Path]]:
    """By folder, since an editable install keeps no list of its files."""
    agent = PACKAGE.with_name("nodeagent")
    for name, folder in (
        ("spooler", PACKAGE),
        ("nodeagent", agent),
        ("spooler/conf", SHIPPED_CONF),
    ):
        yield from ((f"{name}/{path.relative_to(folder)}", path) for path in folder.rglob("*"))


def _library_files() -> Iterator[tuple[str, Path]]:
    wanted, seen = list(_requirements(metadata.distribution("bpspool"))), set(_MASTER_ONLY)
    while wanted:
        if (name := wanted.pop()) in seen:
            continue
        seen.add(name)
        for library in list(metadata.distributions(name=name))[:1]:  # None if for another system.
            wanted += _requirements(library)
            files = (file for file in library.files or () if ".." not in file.parts)
            yield from ((str(file), Path(file.locate())) for file in files)


def _requirements(library: metadata.Distribution) -> Iterator[str]:
    for line in library.requires or ():
        if "extra" not in line.partition(";")[2] and (name := _REQUIREMENT.match(line)):
            yield name[0].lower().replace("_", "-")
