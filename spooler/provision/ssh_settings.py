"""How to reach a host, according to ~/.ssh/config and the system's ssh_config."""

import getpass
import glob
import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import paramiko

from spooler.model.refusal import Refusal

SYSTEM = Path("/etc/ssh")
MAX_INCLUDE_DEPTH = 16
_USUAL_KEYS = ("~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa")
_INCLUDE = re.compile(r"\s*include[\s=]+(.*)", re.IGNORECASE)
_BLOCK = re.compile(r"\s*(host|match)[\s=]", re.IGNORECASE)


@dataclass(frozen=True)
class SshSettings:
    address: str
    port: int
    user: str
    key_files: list[Path]
    only_key_files: bool
    key_alias: str
    known_hosts: list[Path]
    accepts_new: bool
    timeout: float
    proxy_command: str
    jumps: list[str]


def settings_for(destination: str) -> SshSettings:
    """The destination is [USER@]HOST[:PORT]."""
    user, _, place = destination.rpartition("@")
    host, _, port = place.partition(":")
    files = (Path.home() / ".ssh/config", SYSTEM / "ssh_config")
    try:
        text = "\n".join(line for file in files for line in ("Host *", *_lines(file, file.parent)))
        found = paramiko.SSHConfig.from_text(text).lookup(host)
        mine = found.get("userknownhostsfile", "~/.ssh/known_hosts")
        everyones = found.get("globalknownhostsfile", f"{SYSTEM}/ssh_known_hosts")
        jumps = found.get("proxyjump", "none")
        strictness = found.get("stricthostkeychecking", "ask").lower()
        return SshSettings(
            address=found["hostname"],
            port=int(port or found.get("port", "22")),
            user=user or found.get("user") or getpass.getuser(),
            key_files=[Path(key).expanduser() for key in found.get("identityfile", _USUAL_KEYS)],
            only_key_files=found.get("identitiesonly", "no").lower() == "yes",
            key_alias=found.get("hostkeyalias", ""),
            known_hosts=[Path(file).expanduser() for file in shlex.split(f"{mine} {everyones}")],
            accepts_new=strictness in ("accept-new", "no", "off"),
            timeout=float(found.get("connecttimeout", "0")) or 20,
            proxy_command=found.get("proxycommand") or "",
            jumps=[] if jumps.lower() == "none" else jumps.split(","),
        )
    except (paramiko.SSHException, ValueError) as error:
        raise Refusal(f"{files[0]}: {error}; correct that") from None


def _lines(file: Path, base: Path, block: str = "Host *", depth: int = 0) -> Iterator[str]:
    """Paramiko ignores Include, so included files are put in its place."""
    if depth > MAX_INCLUDE_DEPTH:
        raise ValueError(f"{file} includes itself")
    for line in file.read_text("utf-8-sig", "replace").splitlines() if file.is_file() else ():
        if include := _INCLUDE.fullmatch(line):
            for pattern in shlex.split(include[1], comments=True):
                for name in sorted(glob.glob(str(base / os.path.expanduser(pattern)))):
                    yield from _lines(Path(name), base, block, depth + 1)
                    yield block
        else:
            block = line if _BLOCK.match(line) else block
            yield line
