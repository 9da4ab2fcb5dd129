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
from nodeagent.core.state import State
from nodeagent.directory import ATTACH_SOCKET, Directory
from nodeagent.launcher import Launcher, flags
from nodeagent.migrate.rules import arm_hook
from nodeagent.process.attaching import AttachDesk, Caller
from nodeagent.process.hardware import Hardware
from nodeagent.process.keepers import VIEW_FD, StartRefused
from nodeagent.process.record import Label, Role
from nodeagent.process.supervisor import Supervisor
from nodeagent.process.tree import Tree
from nodeagent.protocol import host_files
from nodeagent.protocol.attempt import AttemptId, Ending, Fault, Hooking, Permit, User
from nodeagent.protocol.messages import Run

log = logging.getLogger(__name__)

THREADS = b"OMP_NUM_THREADS"
OWN_VARIABLES = (b"BPSPOOL_ATTEMPT=", b"BPSPOOL_AGENT=", b"BPSPOOL_HOOK=")


class Starter:
    def __init__(
        self,
        state: State,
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
        self.launcher = Launcher(directory, state.is_master)
        self._serial = itertools.count(time.time_ns() // 1000)
        directory.keep_host_files(state.node)
        self._awaited: dict[str, Tree] = {}
        self.desk = AttachDesk(directory.listen(ATTACH_SOCKET, socket.SOCK_SEQPACKET), self._attach)

    def start_step(self, run: Run, descriptors: Mapping[int, int]) -> None:
        tree = self._supervisor.tree(run.permit)
        if run.launch.attached:
            tree.awaited = run
            self._awaited[str(tree.attempt)] = tree
            self._attach(str(tree.attempt))
            return
        try:
            label = Label(tree.attempt, Role.WARDEN, run.step, _cell_name(tree))
            order = self._order(run, tree) + flags([b"view"] if VIEW_FD in descriptors else [])
            self._spawn(label, ("warden", "run", str(tree.attempt)), order, descriptors)
        except (OSError, ValueError) as error:
            self.fail_step(run, error)

    def fail_step(self, run: Run, error: Exception) -> None:
        detail = f"{self._state.node} cannot start it: {error}"
        self._emit(ProgramEnded(run.permit.id, run.step, Ending(1, 0, Fault.HOST, detail)))

    def start_keeper(
        self, permit: Permit, arguments: Sequence[str | bytes], descriptors: Mapping[int, int]
    ) -> int:
        switches = [b"view"] if VIEW_FD in descriptors else []
        return self._start_guest(permit, ("keeper", *arguments), descriptors, switches)

    def start_viewer(
        self,
        permit: Permit,
        arguments: Sequence[str | bytes],
        descriptors: Mapping[int, int],
        lingers: bool,
    ) -> int:
        switches = [b"lingers"] if lingers else []
        return self._start_guest(permit, ("viewer", *arguments), descriptors, switches)

    def _start_guest(
        self,
        permit: Permit,
        argv: Sequence[str | bytes],
        descriptors: Mapping[int, int],
        switches: Sequence[bytes],
    ) -> int:
        if refusal := steps.keeper_refusal(self._state, permit):
            raise StartRefused(refusal)
        self._emit(KeeperStarted(permit))
        tree = self._supervisor.tree(permit)
        label = Label(permit.id, Role.KEEPER, next(self._serial), _cell_name(tree))
        order = self.launcher.keeper_order(permit, tree.limits, tree.cell) + flags(switches)
        try:
            return self._spawn(label, argv, order, descriptors)
        except OSError as error:
            raise StartRefused(f"{self._state.node} cannot start a {argv[0]!s}: {error}") from None

    def must_wait(self, permit: Permit) -> bool:
        return steps.must_wait(self._state, permit)

    def share_variables(self, permit: Permit) -> dict[bytes, bytes]:
        return self._hardware.share_variables(permit)

    def share_cpus(self, permit: Permit) -> tuple[int, ...]:
        return self._hardware.limits(permit).cpus

    def release(self, attempt: AttemptId, scratch: Mapping[bytes, User]) -> None:
        self._awaited.pop(str(attempt), None)
        for caller in self.desk.callers(str(attempt)):
            self.desk.refuse(caller, "it has ended already")
        for path, user in scratch.items():
            label = Label(attempt, Role.CLEANER, next(self._serial))
            order = self.launcher.cleaner_order(path, user)
            try:
                self._spawn(label, ("warden", "clean", str(attempt)), order, {})
            except OSError as error:
                log.warning("cannot remove %r: %s", os.fsdecode(path), error)

    def _spawn(
        self, label: Label, argv: Sequence[str | bytes], order: bytes, extra: Mapping[int, int]
    ) -> int:
        record = self._supervisor.records.create(label, order)
        try:
            pid = self.launcher.spawn(argv, record, extra)
        except OSError:
            self._supervisor.records.remove(label)
            raise
        finally:
            os.close(record)  # This leaves a descriptor free for the pidfd.
        self._supervisor.watch(label, pid, os.pidfd_open(pid), is_child=True)
        return pid

    def _order(self, run: Run, tree: Tree) -> bytes:
        if host_files.are_kept(run.permit.shares):
            self._directory.keep_host_files(run.permit.shares[0].node)
        return self.launcher.step_order(run, self._environment(run), tree.limits, tree.cell)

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
        if self._state.is_master and (launch.traced or launch.hooking is not Hooking.NONE):
            self._directory.make_trace(permit.id.job, permit.owner)
        if launch.hooking is not Hooking.NONE:
            welcome = self._state.settings.welcome
            rules = welcome.rules if welcome else ()
            slots = sum(len(share.slots) for share in permit.shares)
            environment += arm_hook(self._directory.path, permit.id, launch, rules, slots)
        return environment

    def _attach(self, attempt: str) -> None:
        tree = self._awaited.get(attempt)
        for caller in self.desk.callers(attempt):
            if not tree and not self._is_forgotten(attempt):
                return
            if not tree or not tree.awaited:
                self.desk.refuse(caller, "it has begun or ended already")
            elif caller.uid != tree.awaited.permit.owner.uid:
                self.desk.refuse(caller, "it is another user's")
            else:
                self._hand_over(tree, tree.awaited, caller)

    def _is_forgotten(self, attempt: str) -> bool:
        numbers = tuple(int(word) if word.isdecimal() else 0 for word in attempt.split("."))
        return numbers in self._state.forgotten

    def _hand_over(self, tree: Tree, run: Run, caller: Caller) -> None:
        tree.awaited = None
        try:
            with ExitStack() as cleanup:
                pidfd = os.pidfd_open(caller.pid)
                cleanup.callback(os.close, pidfd)
                # The connection may have outlived the process that made it.
                if psutil.Process(caller.pid).uids().effective != caller.uid:
                    raise psutil.NoSuchProcess(caller.pid)
                self._confine(tree, caller.pid)
                label = Label(tree.attempt, Role.ATTACHED, run.step, _cell_name(tree), caller.pid)
                record = self._supervisor.records.create(label, self._order(run, tree))
                cleanup.pop_all()
        except (ProcessLookupError, psutil.Error):
            tree.awaited = run
            self.desk.refuse(caller, "the process that asked is gone")
            return
        except (OSError, ValueError) as error:
            self.desk.refuse(caller, str(error))
            self.fail_step(run, error)
            return
        self._supervisor.watch(label, caller.pid, pidfd, is_child=False)
        self.desk.hand_over(caller, record)
        os.close(record)
        self._emit(Attached(tree.attempt))
        while tree.early_signals:
            self._supervisor.deliver(tree.attempt, tree.early_signals.pop(0))

    def _confine(self, tree: Tree, pid: int) -> None:
        try:
            if tree.cell:
                tree.cell.admit(pid)
        except ProcessLookupError:
            raise
        except OSError as error:  # An agent that is not root cannot reach into a login session.
            log.info("attempt %s runs without a cgroup: %s", tree.attempt, error)
            self._supervisor.limiter.retire(tree)


def _cell_name(tree: Tree) -> str:
    return tree.cell.name if tree.cell else ""
