"""Watches wardens and keepers, signals and kills their trees, and turns their ends into events."""

import asyncio
import logging
import os
import select
import signal
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from math import ceil

import psutil
from msgspec.structs import replace

from nodeagent.core.events import Emptied, Event, KeeperEnded, ProgramEnded
from nodeagent.directory import Directory
from nodeagent.process import procfs
from nodeagent.process.limiter import Limiter
from nodeagent.process.record import ControlSignal, Label, Records, Report, Role
from nodeagent.process.tree import ProcessTree, Subreaper, kill_all
from nodeagent.protocol.attempt import AttemptId, Ending, Fault, Permit
from nodeagent.protocol.messages import LeftRunning
from nodeagent.protocol.system_calls import pidfd_open

log = logging.getLogger(__name__)

FORCE_SECONDS = 2  # After this the agent kills a tree's members itself,
LAST_RESORT_SECONDS = 20  # and after this its subreapers too.
ORPHAN_CHECK_SECONDS = 0.01
STEP_ROLES = (Role.WARDEN, Role.ATTACHED)
KILLED = Ending(signal=int(signal.SIGKILL))


class Supervisor:
    def __init__(
        self, directory: Directory, limiter: Limiter, emit: Callable[[Event], None]
    ) -> None:
        self.records = Records(str(directory.records))
        self.trees: dict[AttemptId, ProcessTree] = {}
        self._directory = directory
        self.limiter = limiter
        self._emit = emit
        self._watched: dict[int, Subreaper] = {}
        self._spent: list[tuple[Label, Report]] = []
        self._loop = asyncio.get_running_loop()
        # One reader for all: asyncio's own bookkeeping would cost more than a trivial task's spawn.
        self._exits = select.epoll()
        self._loop.add_reader(self._exits.fileno(), self._on_exits)
        self._bell = os.open(directory.bell, os.O_RDWR | os.O_NONBLOCK)
        self._loop.add_reader(self._bell, self._on_bell)

    def tree(self, permit: Permit) -> ProcessTree:
        if permit.id not in self.trees:
            self.trees[permit.id] = self.limiter.new_tree(permit)
        return self.trees[permit.id]

    def watch(self, label: Label, pid: int, pidfd: int, is_child: bool) -> Subreaper:
        subreaper = self._watched[pidfd] = Subreaper(label, pid, pidfd, is_child)
        self._exits.register(pidfd, select.EPOLLIN)
        if label.role is not Role.CLEANER:
            self.trees[label.attempt].subreapers.append(subreaper)
        return subreaper

    def set_aside(self, warden: Subreaper) -> bool:
        """Accounts for a step whose warden lives on, unless that could harm its next step."""
        tree = self.trees.get(warden.label.attempt)
        if not tree or tree.subreapers != [warden] or tree.has_orphans or warden.was_signalled:
            return False
        tree.subreapers.clear()
        if tree.cgroup:
            tree.cgroup.keep_files_open(True)
        self._account(tree, warden.label, reported=False)
        warden.idle_in, tree.cgroup = ProcessTree(tree.attempt, tree.limits, tree.cgroup), None
        return True

    def take_back(self, warden: Subreaper, label: Label) -> None:
        assert warden.idle_in
        tree, warden.idle_in, warden.label = warden.idle_in, None, label
        tree.attempt, tree.subreapers = label.attempt, [warden]
        self.trees[label.attempt] = tree

    def adopt(self, permits: Mapping[AttemptId, Permit]) -> list[Label]:
        """Takes over an earlier agent's processes. Returns the labels of all that ever began."""
        begun = []
        for label in self.records.labels():
            pid = self._began_as(label)
            if not pid or label.role is Role.CLEANER:
                self.records.remove(label)
                continue
            permit = permits.get(label.attempt)
            if label.attempt not in self.trees:
                self.trees[label.attempt] = self.limiter.old_tree(
                    label.attempt, permit, label.cgroup
                )
            with suppress(ProcessLookupError, psutil.Error):
                self._adopt_if_alive(label, pid, permit)
            begun.append(label)
        return begun

    def catch_up(self, begun: list[Label]) -> None:
        """Reports what ended while no agent was running."""
        alive = {subreaper.label for subreaper in self._watched.values()}
        for label in begun:
            if label not in alive:
                report = self._account(self.trees[label.attempt], label, reported=False)
                self._spent.append((label, report))
        self._report_lingering()

    def deliver(self, attempt: AttemptId, number: int, alone: bool = False) -> None:
        tree = self.trees.get(attempt)
        if not tree or not 0 < number < ControlSignal.TIMEOUT:
            return
        if tree.awaited:
            tree.early_signals.append(number)
        for subreaper in tree.subreapers:
            if number in (signal.SIGSTOP, signal.SIGCONT):
                self.records.set_stopped(subreaper.label, number == signal.SIGSTOP)
                subreaper.send(
                    ControlSignal.STOP if number == signal.SIGSTOP else ControlSignal.CONTINUE
                )
            elif subreaper.label.role in STEP_ROLES and not subreaper.reported:
                subreaper.send(number, queued=alone)

    def set_timeout(self, attempt: AttemptId, seconds: float) -> None:
        if not (tree := self.trees.get(attempt)):
            return
        if run := tree.awaited:
            tree.awaited = replace(run, launch=replace(run.launch, timeout=seconds))
        for subreaper in tree.subreapers:
            if subreaper.label.role in STEP_ROLES:
                subreaper.send(ControlSignal.TIMEOUT, True, min(ceil(seconds), 2**31 - 1))

    def kill(self, attempt: AttemptId) -> None:
        tree = self.trees.get(attempt)
        if not tree:
            self._emit(Emptied(attempt))
            return
        tree.killed_at = time.monotonic()
        if run := tree.awaited:
            tree.awaited = None
            self._emit(ProgramEnded(attempt, run.step, KILLED))
        for subreaper in tree.subreapers:
            subreaper.send(ControlSignal.KILL)
            subreaper.send(signal.SIGCONT)
        self._finish_kill(tree)

    def tick(self) -> None:
        now = time.monotonic()
        for tree in self.trees.values():
            if tree.killed_at is not None and now > tree.killed_at + FORCE_SECONDS:
                kill_all(tree.members())
                overdue = now > tree.killed_at + LAST_RESORT_SECONDS
                for subreaper in tree.subreapers:
                    subreaper.send(signal.SIGKILL if overdue else signal.SIGCONT)
        for event in self.limiter.sample(list(self.trees.values())):
            self._emit(event)

    def discard_spent(self) -> None:
        """Call once the journal holds what their records said."""
        while self._spent:
            label, report = self._spent.pop()
            if report.emptied and label.role is not Role.ATTACHED:
                self.records.recycle(label)
            else:
                self.records.remove(label)

    def _began_as(self, label: Label) -> int:
        """The pid, or 0. A process that was spawned a moment ago has yet to write it."""
        if label.pid:
            return label.pid
        while self.records.is_held(label) and not self.records.read(label).pid:
            time.sleep(0.001)
        return self.records.read(label).pid

    def _adopt_if_alive(self, label: Label, pid: int, permit: Permit | None) -> None:
        # An attached warden's user can keep the lock elsewhere until the pid is someone else's.
        if label.pid and permit and psutil.Process(pid).uids().real != permit.owner.uid:
            return
        pidfd = pidfd_open(pid)
        if self.records.is_held(label):
            self.watch(label, pid, pidfd, is_child=False)
        else:
            os.close(pidfd)

    def _on_exits(self) -> None:
        for pidfd, _ in self._exits.poll(0):
            subreaper = self._watched.pop(pidfd)
            self._exits.unregister(pidfd)
            os.close(pidfd)
            if subreaper.is_child:
                os.waitpid(subreaper.pid, 0)
            if subreaper.label.role is Role.CLEANER:
                self.records.remove(subreaper.label)
                continue
            if tree := subreaper.idle_in:
                subreaper.idle_in = None
                self.limiter.retire(tree)
                self._spent.append((subreaper.label, Report(emptied=True)))
                continue
            tree = self.trees[subreaper.label.attempt]
            tree.subreapers.remove(subreaper)
            report = self._account(tree, subreaper.label, subreaper.reported)
            self._spent.append((subreaper.label, report))
            self._finish_kill(tree)

    def _on_bell(self) -> None:
        os.read(self._bell, 4096)
        self._report_lingering()

    def _report_lingering(self) -> None:
        for subreaper in self._watched.values():
            label = subreaper.label
            if label.role is Role.WARDEN and not subreaper.reported:
                report = self.records.read(label)
                if report.ending and not report.emptied:
                    subreaper.reported = True
                    self._report_step(self.trees[label.attempt], label, report)
            elif label.role is Role.ATTACHED:
                report = self.records.read(label)
                if ending := report.script_ending:
                    self._emit(LeftRunning(label.attempt, label.number, ending, report.leftovers))

    def _account(self, tree: ProcessTree, label: Label, reported: bool) -> Report:
        report = self.records.read(label)
        tree.has_orphans |= not report.emptied
        if memory_overrun := self.limiter.memory_overrun(tree, report.usage):
            self._emit(memory_overrun)
        if label.role is Role.KEEPER:
            if report.ending and report.ending.fault is Fault.HOST:
                log.warning("attempt %s: %s", label.attempt, report.ending.detail)
            self._emit(KeeperEnded(label.attempt, report.usage))
        elif not reported:
            self._report_step(tree, label, report)
        return report

    def _report_step(self, tree: ProcessTree, label: Label, report: Report) -> None:
        ending = report.ending or KILLED
        if not report.ending and tree.killed_at is None:
            fault = Fault.DETACHED if label.role is Role.ATTACHED else Fault.LOST
            ending = Ending(0, KILLED.signal, fault, "its warden was killed, or its host went down")
        self._emit(
            ProgramEnded(
                label.attempt,
                label.number,
                ending,
                report.usage,
                exports=report.exports,
                scratch_removed=report.scratch_removed,
                scratch_kept=report.scratch_kept,
                killed=report.leftovers if report.ending else (),
            )
        )

    def _finish_kill(self, tree: ProcessTree) -> None:
        if tree.killed_at is None or tree.subreapers or self.trees.get(tree.attempt) is not tree:
            return
        if tree.has_orphans and self._kill_orphans(tree):
            patient = time.monotonic() > tree.killed_at + FORCE_SECONDS
            self._loop.call_later(1 if patient else ORPHAN_CHECK_SECONDS, self._finish_kill, tree)
            return
        del self.trees[tree.attempt]
        self.limiter.retire(tree)
        self._emit(Emptied(tree.attempt))

    def _kill_orphans(self, tree: ProcessTree) -> bool:
        """Kills what a dead subreaper left behind, and returns whether there was any."""
        if tree.cgroup:
            tree.cgroup.kill_at_once()
            return kill_all(tree.cgroup.pids())
        found = list(procfs.marked(tree.attempt, str(self._directory.path)))
        orphans = list(procfs.orphans({subreaper.pid for subreaper in self._watched.values()}))
        found += orphans
        return kill_all(found + procfs.descendants(found)) or bool(orphans)
