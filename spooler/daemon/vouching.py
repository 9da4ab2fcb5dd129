"""For whom a node's agent may speak, when it forwards a command with the uid from its kernel."""

import os
import pwd
from fnmatch import fnmatchcase

from spooler.daemon.call_header import Peer
from spooler.daemon.spooler import Spooler
from spooler.model.refusal import Refusal

FIRST_USER = 1000
_NO_LOGIN = ("nologin", "false")


def caller_on(spooler: Spooler, name: str, uid: int, gid: int) -> Peer:
    state, settings = spooler.state, spooler.configuration.settings
    node = state.nodes.get(name)
    if node and not node.pilot and _is_among(name, settings.trusted_hosts):
        return Peer(uid, gid, name)
    owners = (state.jobs[attempt.job].owner for attempt in state.hosted.get(name, ()))
    if any(owner.uid == uid and gid in (owner.gid, *owner.groups) for owner in owners):
        return Peer(uid, gid, name, trusted=False)
    if not (node and node.hello) or node.pilot or not _is_among(name, settings.login_hosts):
        raise Refusal(f"you have no job on {name}; give this command on the master or a login host")
    if node.hello.uid not in (0, uid):
        raise Refusal(f"the agent on {name} serves only uid {node.hello.uid}; use the master")
    try:
        account = pwd.getpwuid(uid)
    except KeyError:
        raise Refusal(f"uid {uid} has no account on the master; ask an admin for one") from None
    groups = os.getgrouplist(account.pw_name, account.pw_gid)
    if gid not in groups:
        gid = account.pw_gid
    # A job's script runs on the master, so whoever can submit as a manager is one. Where the
    # master's agent is not root, the whole cluster is its one user's.
    master = state.nodes[state.site.master].hello
    manages = uid in (0, os.getuid()) or account.pw_name in state.site.managers
    # Root's group and the accounts of the master's own services are a short way to root.
    serves = uid < FIRST_USER and os.path.basename(account.pw_shell) in _NO_LOGIN
    only_looks = (manages or serves or 0 in groups) and not (master and master.uid == uid != 0)
    return Peer(uid, gid, name, trusted=False, only_looks=only_looks)


def _is_among(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
