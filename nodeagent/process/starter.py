"""Starts steps and keepers inside their attempt's limits, and hands them to the supervisor."""

import itertools
import logging
import os
import socket
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack

import psutil

from nodeagent.core import steps
from nodeagent.core.events import Attached, Event, KeeperStarted, ProgramEnded
from nodeagent.core.state import AgentState
from nodeagent.directory import ATTACH_SOCKET, Directory
from nodeagent.process.attaching import AttachListener, Caller
from nodeagent.process.expiry import Expiry, Kept
from nodeagent.process.hardware import Hardware
from nodeagent.process.launcher import Launcher, Order, encode_order
from nodeagent.process.record import Label, Role
from nodeagent.process.rule_table import hook_variable
from nodeagent.process.spare_wardens import LINE_FD, NAME_LENGTH, SpareWardens, is_only_step
from nodeagent.process.supervisor import Supervisor
from nodeagent.process.tree import ProcessTree, Subreaper
from nodeagent.protocol import host_files
from nodeagent.protocol.attempt import AttemptId, Ending, Fault, Hooking, Permit, User
from nodeagent.protocol.messages import Run
from nodeagent.protocol.system_calls import pidfd_open

log = logging.getLogger(__name__)

THREADS = b"OMP_NUM_THREADS"
OWN_VARIABLES = (b"BPSPOOL_ATTEMPT=", b"BPSPOOL_AGENT=", b"BPSPOOL_HOOK=")
VIEW_FD = 5  # A connection to the mounter; native/lib/root/view.h has the same number.
PID_NAMESPACE_FD = 6  # Likewise, for native/lib/root/pid_namespace.h.


class StartRefused(Exception):
    """Says in one line why nothing was started."""

    def __init__(self, line: str, passing: bool = False) -> None:
        super().__init__(line)
        self.passing = passing  # It is worth trying again.


class Starter:
    def __init__(
        self,
        state: AgentState,
        directory: Directory,
        hardware: Hardware,
        supervisor: Supervisor,
        emit: Callable[[Event], None],
    ) -> None:
        self._state = state
        self._directory = directory
        self._hardware = hardware
        self._supervisor = supervisor
        self._emit = emit
        self.launcher = Launcher(directory, state)
        self._serial = itertools.count(time.time_ns() // 1000)
        directory.keep_host_files(state.node)
        self._awaited: dict[str, ProcessTree] = {}
        self.attach_listener = AttachListener(
            directory.listen(ATTACH_SOCKET, socket.SOCK_SEQPACKET), self._attach
        )
        self.expiry = Expiry(directory.path / "kept", self._clean)
        self.spares = SpareWardens(state, supervisor)

    def start_step(self, run: Run, descriptors: Mapping[int, int]) -> None:
        if run.launch.attached:
            tree = self._supervisor.tree(run.permit)
            tree.awaited = run
            self._awaited[str(tree.attempt)] = tree
            self._attach(str(tree.attempt))
            return
        try:
            if descriptors or not is_only_step(run) or run.permit.elastic:
                self._start_warden(run, descriptors)
            else:
                self._start_only_step(run)
        except (OSError, ValueError) as error:
            self.fail_step(run, error)

    def _start_only_step(self, run: Run) -> None:
        permit = run.permit
        confinement = permit.owner, self._hardware.limits(permit), self._state.pauses(permit)
        if permit.id not in self._supervisor.trees and (found := self.spares.find(confinement)):
            warden, tree = found
            label = Label(permit.id, Role.WARDEN, run.step, _cgroup_name(tree))
            order = self._order(run, tree) | {"line": run.more_follow}
            self.spares.hand(warden, label, encode_order(order))
        elif run.more_follow:
            ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            with ours, theirs:
                process = self._start_warden(run, {LINE_FD: theirs.fileno()})
                self.spares.enlist(process, socket.socket(fileno=ours.detach()), confinement)
        else:
            self._start_warden(run, {})

    def _start_warden(self, run: Run, descriptors: Mapping[int, int]) -> Subreaper:
        tree = self._supervisor.tree(run.permit)
        label = Label(tree.attempt, Role.WARDEN, run.step, _cgroup_name(tree))
        order = self._order(run, tree)
        order |= {"view": VIEW_FD in descriptors, "line": LINE_FD in descriptors}
        name = str(tree.attempt).ljust(NAME_LENGTH if LINE_FD in descriptors else 0)
        return self._spawn(label, ("warden", "run", name), order, descriptors)

    def fail_step(self, run: Run, error: Exception) -> None:
        detail = f"{self._state.node} cannot start it: {error}"
        self._emit(ProgramEnded(run.permit.id, run.step, Ending(1, 0, Fault.HOST, detail)))

    def start_keeper(
        self, permit: Permit, settings: Mapping[str, object], descriptors: Mapping[int, int]
    ) -> int:
        """Starts a keeper, with `settings` in its order. Returns its pid, or raises StartRefused.

        `descriptors` maps the keeper's numbers to the agent's, which stay open. Number 3 is taken
        by the record; 0, 1 and 2 are /dev/null unless they are given.
        """
        extra = {**settings, "view": VIEW_FD in descriptors, **self.launcher.lease_order(False)}
        extra["pid_namespace"] = PID_NAMESPACE_FD in descriptors
        return self._start_beside_step(permit, ("keeper", str(permit.id)), descriptors, extra)

    def start_pid_namespace(
        self, permit: Permit, settings: Mapping[str, object], descriptors: Mapping[int, int]
    ) -> int:
        """The same for the holder of the keepers' pid namespace."""
        extra = {**settings, "view": VIEW_FD in descriptors, **self.launcher.lease_order(False)}
        argv = ("pid_namespace", str(permit.id))
        return self._start_beside_step(permit, argv, descriptors, extra)

    def check_may_start(self, permit: Permit) -> None:
        """Raises StartRefused if no program may start here under the permit."""
        if refusal := steps.user_refusal(self._state, permit.run_as or permit.owner):
            raise StartRefused(refusal)
        if refusal := steps.keeper_refusal(self._state, permit):
            raise StartRefused(refusal, passing=True)

    def allow_for_retries(self, permit: Permit) -> None:
        self._supervisor.tree(permit).has_retries = True

    def members(self, attempt: AttemptId) -> list[int]:
        """The attempt's processes on this host."""
        tree = self._supervisor.trees.get(attempt)
        return tree.members() if tree else []

    def start_view_mounter(
        self,
        permit: Permit,
        arguments: Sequence[str | bytes],
        descriptors: Mapping[int, int],
        lingers: bool,
    ) -> int:
        """The same for `view_mounter`. One that lingers lets a killed warden tidy up through it."""
        extra: Order = {"lingers": lingers}
        if not self._state.pauses(permit):  # A paused step needs its view when it goes on.
            extra |= self.launcher.lease_order(False)
        return self._start_beside_step(permit, ("view_mounter", *arguments), descriptors, extra)

    def _start_beside_step(
        self,
        permit: Permit,
        argv: Sequence[str | bytes],
        descriptors: Mapping[int, int],
        extra_order: Order,
    ) -> int:
        self.check_may_start(permit)
        self._emit(KeeperStarted(permit))
        tree = self._supervisor.tree(permit)
        label = Label(permit.id, Role.KEEPER, next(self._serial), _cgroup_name(tree))
        order = self.launcher.keeper_order(permit, tree.limits, tree.cgroup) | extra_order
        try:
            return self._spawn(label, argv, order, descriptors).pid
        except OSError as error:
            raise StartRefused(f"{self._state.node} cannot start a {argv[0]!s}: {error}") from None

    def share_variables(self, permit: Permit) -> tuple[bytes, ...]:
        """OMP_NUM_THREADS, which yields to the user's own, and CUDA_VISIBLE_DEVICES, which not."""
        return tuple(b"%b=%b" % each for each in self._hardware.share_variables(permit).items())

    def weigh(self, attempt: AttemptId, slots: int) -> None:
        """Gives an elastic attempt's processes here the weight of so many slots."""
        tree = self._supervisor.trees.get(attempt)
        if tree and tree.cgroup and tree.limits.weighed:
            tree.cgroup.weigh(max(1, slots))

    def share_cpus(self, permit: Permit) -> tuple[int, ...]:
        """The CPUs of the permit's share here; empty if it may use them all."""
        return self._hardware.limits(permit).cpus

    def release(
        self, attempt: AttemptId, scratch: Mapping[bytes, User], keep_seconds: Mapping[bytes, float]
    ) -> None:
        self._awaited.pop(str(attempt), None)
        for caller in self.attach_listener.callers(str(attempt)):
            self.attach_listener.refuse(caller, "it has ended already")
        if self.spares.release(attempt):
            return
        for path, user in scratch.items():
            left = Kept(attempt, path, user)
            if path in keep_seconds:
                self.expiry.add(left, keep_seconds[path])
            self._clean(left, keep=path in keep_seconds)

    def _clean(self, left: Kept, keep: bool = False) -> bool:
        label = Label(left.attempt, Role.CLEANER, next(self._serial))
        order = self.launcher.cleaner_order(left.path, left.user, keep)
        try:
            self._spawn(label, ("warden", "clean", str(left.attempt)), order, {})
        except OSError as error:
            log.warning("cannot remove %r: %s", os.fsdecode(left.path), error)
            return False
        return True

    def _spawn(
        self, label: Label, argv: Sequence[str | bytes], order: Order, extra: Mapping[int, int]
    ) -> Subreaper:
        record = self._supervisor.records.create(label, encode_order(order))
        try:
            pid = self.launcher.spawn(argv, record, extra)
        except OSError:
            self._supervisor.records.remove(label)
            raise
        finally:
            os.close(record)  # This leaves a descriptor free for the pidfd.
        return self._supervisor.watch(label, pid, pidfd_open(pid), is_child=True)

    def _order(self, run: Run, tree: ProcessTree) -> Order:
        if host_files.are_kept(run.permit.shares):
            self._directory.keep_host_files(run.permit.shares[0].node)
        return self.launcher.step_order(run, self._environment(run), tree.limits, tree.cgroup)

    def _environment(self, run: Run) -> list[bytes]:
        permit, launch = run.permit, run.launch
        added = self._hardware.share_variables(permit)
        # Under the hook `nproc` gives the whole grant, and each moved program gets its own number.
        if THREADS in added and (
            launch.hooking is Hooking.MOVE
            or b"\0%b=" % THREADS in b"\0".join((b"", *launch.environment))
        ):
            del added[THREADS]
        replaced = (*OWN_VARIABLES, *(name + b"=" for name in added))
        environment = [entry for entry in launch.environment if not entry.startswith(replaced)]
        environment += [b"%b=%b" % variable for variable in added.items()]
        environment.append(b"BPSPOOL_ATTEMPT=" + str(permit.id).encode())
        environment.append(b"BPSPOOL_AGENT=" + bytes(self._directory.path))
        has_script = self._state.is_master or launch.attached
        if has_script and (launch.traced or launch.hooking is not Hooking.NONE):
            self._directory.make_trace(permit.id.job, permit.owner)
        if launch.hooking is not Hooking.NONE:
            welcome = self._state.settings.welcome
            rules = welcome.rules if welcome else ()
            slots = sum(len(share.slots) for share in permit.shares)
            if elastic := permit.elastic:
                slots = elastic.slots
            directory = self._directory.path
            environment += hook_variable(directory, permit.id, launch, rules, slots, bool(elastic))
        return environment

    def _attach(self, attempt: str) -> None:
        tree = self._awaited.get(attempt)
        for caller in self.attach_listener.callers(attempt):
            if not tree and not self._is_forgotten(attempt):
                return
            if not tree or not tree.awaited:
                self.attach_listener.refuse(caller, "it has begun or ended already")
            elif caller.uid != tree.awaited.permit.owner.uid:
                self.attach_listener.refuse(caller, "it is another user's")
            else:
                self._hand_over(tree, tree.awaited, caller)

    def _is_forgotten(self, attempt: str) -> bool:
        numbers = tuple(int(word) if word.isdecimal() else 0 for word in attempt.split("."))
        return numbers in self._state.forgotten

    def _hand_over(self, tree: ProcessTree, run: Run, caller: Caller) -> None:
        tree.awaited = None
        try:
            with ExitStack() as cleanup:
                pidfd = pidfd_open(caller.pid)
                cleanup.callback(os.close, pidfd)
                # The connection may have outlived the process that made it.
                if psutil.Process(caller.pid).uids().effective != caller.uid:
                    raise psutil.NoSuchProcess(caller.pid)
                self._confine(tree, caller.pid)
                bell = os.open(self._directory.bell, os.O_WRONLY | os.O_NONBLOCK)
                cleanup.callback(os.close, bell)
                label = Label(tree.attempt, Role.ATTACHED, run.step, _cgroup_name(tree), caller.pid)
                order = encode_order(self._order(run, tree))
                record = self._supervisor.records.create(label, order)
                cleanup.pop_all()
        except (ProcessLookupError, psutil.Error):
            tree.awaited = run
            self.attach_listener.refuse(caller, "the process that asked is gone")
            return
        except (OSError, ValueError) as error:
            self.attach_listener.refuse(caller, str(error))
            self.fail_step(run, error)
            return
        self._supervisor.watch(label, caller.pid, pidfd, is_child=False)
        self.attach_listener.hand_over(caller, record, bell)
        os.close(record)
        os.close(bell)
        self._emit(Attached(tree.attempt))
        while tree.early_signals:
            self._supervisor.deliver(tree.attempt, tree.early_signals.pop(0))

    def _confine(self, tree: ProcessTree, pid: int) -> None:
        try:
            if tree.cgroup:
                tree.cgroup.admit(pid)
        except ProcessLookupError:
            raise
        except OSError as error:  # An agent that is not root cannot reach into a login session.
            log.info("attempt %s runs without a cgroup: %s", tree.attempt, error)
            self._supervisor.limiter.retire(tree)


def _cgroup_name(tree: ProcessTree) -> str:
    return tree.cgroup.name if tree.cgroup else ""
