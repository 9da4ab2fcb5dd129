"""Users as the master's password database has them."""

import grp
import os
import pwd
import time
from dataclasses import dataclass
from functools import lru_cache

from nodeagent.protocol.attempt import User

FRESH_SECONDS = 30


@dataclass(frozen=True, slots=True)
class Account:
    user: User
    group: str
    home: bytes
    shell: bytes


def account_of(uid: int, gid: int) -> Account:
    return _look_up(uid, gid, int(time.monotonic() / FRESH_SECONDS))


def account_named(name: str) -> Account | None:
    try:
        entry = pwd.getpwnam(name)
    except KeyError:
        return None
    return account_of(entry.pw_uid, entry.pw_gid)


@lru_cache(maxsize=4096)
def _look_up(uid: int, gid: int, period: int) -> Account:
    try:
        group = grp.getgrgid(gid).gr_name
    except KeyError:
        group = str(gid)
    try:
        entry = pwd.getpwuid(uid)
    except KeyError:  # As in a container that was given a bare uid.
        return Account(User(str(uid), uid, gid), group, b"/", b"/bin/sh")
    groups = tuple(sorted({gid, *os.getgrouplist(entry.pw_name, entry.pw_gid)}))
    user = User(entry.pw_name, uid, gid, groups)
    return Account(user, group, os.fsencode(entry.pw_dir), os.fsencode(entry.pw_shell or "/bin/sh"))
