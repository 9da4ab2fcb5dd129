"""Judges a host's key by OpenSSH's known_hosts files."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from paramiko import HostKeys, PKey

from spooler.model.refusal import Refusal

_appending = threading.Lock()


class Entry(NamedTuple):
    marker: str  # Empty, "@revoked" or "@cert-authority".
    kind: str
    key: str
    file: Path


class KnownHost:
    """Unlike paramiko's own reader, this understands patterns, markers and a host's old keys."""

    def __init__(self, name: str, port: int, files: Sequence[Path]) -> None:
        self._name = name.lower() if port == 22 else f"[{name.lower()}]:{port}"
        self._own_file = files[0]
        self._entries = [entry for file in files for entry in _entries(file, self._name)]

    @property
    def kinds(self) -> set[str]:
        return {entry.kind for entry in self._entries if not entry.marker}

    def check(self, key: PKey, accept_new: bool) -> None:
        shown = f"its host key ({key.fingerprint})"
        markers = {entry.marker: entry for entry in self._entries if entry.key == key.get_base64()}
        if revoked := markers.get("@revoked"):
            raise Refusal(f"{shown} is revoked in {revoked.file}; give the host a new one")
        if "" in markers:
            return
        if other := next((entry for entry in self._entries if not entry.marker), None):
            raise Refusal(
                f"{shown} has changed; if you know why, run "
                f"`ssh-keygen -R '{self._name}' -f {other.file}`"
            )
        if not accept_new:
            raise Refusal(f"{shown} is not known; log in once with ssh, or give --accept-new")
        self._remember(key)

    def _remember(self, key: PKey) -> None:
        self._own_file.parent.mkdir(mode=0o700, exist_ok=True)
        with _appending, self._own_file.open("a+", errors="replace") as file:
            file.seek(0)
            gap = "" if file.read()[-1:] in ("", "\n") else "\n"
            file.write(f"{gap}{self._name} {key.get_name()} {key.get_base64()}\n")


def _entries(file: Path, name: str) -> Iterator[Entry]:
    with suppress(FileNotFoundError):
        for line in file.read_text("utf-8-sig", "replace").splitlines():
            words = line.split()
            marker = words.pop(0) if words and words[0].startswith("@") else ""
            if len(words) >= 3 and not words[0].startswith("#") and _matches(words[0], name):
                yield Entry(marker, words[1], words[2], file)


def _matches(patterns: str, name: str) -> bool:
    if patterns.startswith("|1|"):
        with suppress(ValueError, AssertionError):  # Paramiko asserts the salt's length.
            return HostKeys.hash_host(name, patterns) == patterns
        return False
    found = [
        pattern
        for pattern in patterns.lower().split(",")
        if fnmatchcase(name, pattern.removeprefix("!").replace("[", "[[]"))
    ]
    return bool(found) and not any(pattern.startswith("!") for pattern in found)
