"""Tends one source of pilots: asks the site, applies the rules, and carries out what they say."""

import asyncio
import logging
import os
import re
import time
from contextlib import suppress
from functools import partial
from typing import Protocol

from nodeagent.protocol.messages import Dismissed
from spooler.daemon.accounts import account_of
from spooler.daemon.engine import Engine
from spooler.daemon.membership import Membership
from spooler.daemon.node_port import NodePort
from spooler.model import events
from spooler.model.pilot import Pilot, PilotOffer, PilotStage, SiteJob, SourceRecord
from spooler.provision import pilot_rules as rules
from spooler.provision.pilot_files import PilotConfig, PilotFiles
from spooler.provision.pilot_rules import NodeProgress
from spooler.provision.site_scheduler import SiteError, one_line, run
from spooler.provision.sites import SCHEDULERS
from spooler.schedule.pilot_demand import PilotDemand

TURN_SECONDS = 0.25
DRIFT_SECONDS = 3  # A smaller change in a pilot's end is only the site's rounding.
_JOB_ID = re.compile(r"^(\d+)(?:;\S+)?$", re.MULTILINE)

log = logging.getLogger(__name__)


class Sources(Protocol):
    """What all the sources share, and one cannot decide alone."""

    @property
    def files(self) -> PilotFiles: ...

    def want(self, name: str) -> PilotDemand: ...

    def way_in(self) -> tuple[tuple[str, ...], int]: ...

    def publish(self) -> None: ...


class PilotSource:
    def __init__(
        self,
        source: SourceRecord,
        pilots: Sources,
        engine: Engine,
        port: NodePort,
        members: Membership,
    ) -> None:
        self.source = source
        self.trouble = ""  # Why the site could not be asked.
        self.last_activity = time.time()
        self._pilots, self._engine, self._port, self._members = pilots, engine, port, members
        self._site = SCHEDULERS[source.settings.scheduler]
        self._bounds = self._site.bounds(self._site.options(source.settings.options))
        self._prefix = f"bpspool-{self._engine.store.identity.cluster}-"
        self._polled = 0.0
        self._stages: dict[str, PilotStage] = {}  # As last acted on.
        for pilot in source.pilots:  # A restart forgets when each was last busy.
            pilot.wanted = self.last_activity

    @property
    def offer(self) -> PilotOffer:
        return rules.offer(self.source, self._bounds, os.getuid(), os.uname().machine)

    async def tend(self) -> None:
        """Until it has been removed, and its last pilot has gone."""
        while self.source.pilots or not self.source.removed:
            try:
                if await self._turn():
                    continue
            except Exception:  # Pilots that nobody tends would use up the user's allocation.
                log.exception("cannot tend the pilots of %s", self.source.name)
                await asyncio.sleep(rules.FIRST_PAUSE)
            await asyncio.sleep(TURN_SECONDS)

    async def trial(self) -> str:
        """What the site says against its options, if anything."""
        words = self._site.submission(
            self._prefix + "trial", os.devnull, self.source.settings.options
        )
        try:
            await self._run(self._site.submit, *words, *self._site.trial, script=b"#!/bin/sh\n:\n")
        except SiteError as error:
            return str(error)
        return ""

    def let_all_go(self) -> None:
        for pilot in self.source.pilots:
            rules.let_go(pilot, time.time())
            pilot.cancel_at = 0
        self._follow_stages()

    def leftovers(self) -> str:
        jobs = " ".join(pilot.job for pilot in self.source.pilots if pilot.job)
        why = f" ({self.trouble})" if self.trouble else ""
        return f"{self._site.title} may still have pilots{why}; run `{self._site.cancel} {jobs}`"

    async def _turn(self) -> bool:
        """Whether it has submitted a pilot, and may want another at once."""
        source, files = self.source, self._pilots.files
        if source.pilots and time.time() >= rules.next_poll(self._polled, self.last_activity):
            await self._poll()
        self._engine.settle()  # Work that a pilot can take now must not count as waiting.
        now, nodes, want = time.time(), self._node_progress(), self._pilots.want(source.name)
        rules.review(source, nodes, want, now, files.last_words)
        pilot = rules.next_pilot(
            source, nodes, want, self.offer.sized, now, self._engine.state.nodes
        )
        if pilot:
            await self._submit(pilot)
        self._follow_stages()
        if jobs := list(rules.due_for_cancel(source, time.time())):
            with suppress(SiteError):  # Some may have ended. The next listing tells.
                await self._run(self._site.cancel, *jobs)
            self.last_activity = time.time()
        return pilot is not None

    def _node_progress(self) -> dict[str, NodeProgress]:
        state, now = self._engine.state, time.time()
        nodes = filter(None, (state.nodes.get(pilot.node) for pilot in self.source.pilots))
        return {
            node.name: NodeProgress(
                node.hello.machine if node.hello else None,
                node.up,
                now if state.hosted.get(node.name) else state.last_busy.get(node.name, 0),
                node.ends,
                node.name in state.last_busy,
            )
            for node in nodes
        }

    async def _submit(self, pilot: Pilot) -> None:
        """It is on disk first, so that after a crash it can be found by its name."""
        source, files = self.source, self._pilots.files
        invitation = self._members.invite(pilot.node, pilot=True)
        self._pilots.publish()
        await self._engine.committed()
        name, output = self._prefix + pilot.node, str(files.log(pilot.node))
        words = self._site.submission(name, output, source.settings.options)
        try:
            config = PilotConfig(invitation, *self._pilots.way_in(), source.settings)
            script = await asyncio.to_thread(files.write_config, config)
            said = await self._run(self._site.submit, *words, script=script)
            if not (found := _JOB_ID.search(said)):
                raise SiteError(f"{self._site.submit} gave no job id: {one_line(said.encode())}")
        except SiteError as error:
            log.warning("pilot %s was rejected: %s", pilot.node, error)
            rules.on_rejected(source, pilot, str(error), time.time())
        else:
            pilot.job = found[1]
            log.info("pilot %s is job %s of %s", pilot.node, pilot.job, self._site.title)

    async def _poll(self) -> None:
        source = self.source
        self._polled = asked = time.time()
        try:
            listing = await asyncio.to_thread(self._listing, list(source.pilots))
        except SiteError as error:
            self.trouble = f"{self._site.query} fails: {error}"
            self._forget([each for each in source.pilots if _was_rejected(each)])
            return
        self.trouble, nodes = "", self._node_progress()
        for name, seen in listing.items():
            ends = asked + seen.time_left
            if seen.running and name in nodes and abs(ends - nodes[name].ends) > DRIFT_SECONDS:
                self._engine.apply(events.SetEnd(name, ends))
        words = self._pilots.files.last_words
        self._forget(rules.on_listing(source, listing, nodes, time.time(), words))

    def _listing(self, pilots: list[Pilot]) -> dict[str, SiteJob]:
        by_job = {pilot.job: pilot.node for pilot in pilots}
        by_name = {self._prefix + pilot.node: pilot.node for pilot in pilots if not pilot.job}
        found = self._site.site_jobs(
            partial(run, self.source.access),
            account_of(os.getuid(), os.getgid()).user.name,
            lambda job, name: job in by_job or name in by_name,
        )
        return {by_job.get(seen.job) or by_name[seen.name]: seen for seen in found}

    def _follow_stages(self) -> None:
        """Acts on each pilot that has moved on, and has the source saved."""
        for pilot in self.source.pilots:
            node = self._engine.state.nodes.get(pilot.node)
            moved, self._stages[pilot.node] = self._stages.get(pilot.node), pilot.stage
            if moved is not pilot.stage:
                self.last_activity = time.time()
            if pilot.stage is not PilotStage.LEAVING or node is None:
                continue
            if not node.up:
                self._remove_node(pilot)
            elif moved is not pilot.stage:
                self._engine.apply(events.Drain(node.name, "its pilot is leaving"))
                self._port.send(node.name, Dismissed())
        self._pilots.publish()

    def _forget(self, gone: list[Pilot]) -> None:
        self.source.pilots = [pilot for pilot in self.source.pilots if pilot not in gone]
        for pilot in gone:
            self._remove_node(pilot)
            self._stages.pop(pilot.node, None)
            self._pilots.files.clear(pilot.node, self.source.name)

    def _remove_node(self, pilot: Pilot) -> None:
        self._pilots.files.withdraw(pilot.node)
        if node := self._engine.state.nodes.get(pilot.node):
            why = f"its pilot, {node.name}, was ended"
            self._engine.apply(events.RemoveNode(node.name, ended=why))
            self._members.revoke(node)

    async def _run(self, *argv: str, script: bytes = b"") -> str:
        return await asyncio.to_thread(run, self.source.access, *argv, script=script)


def _was_rejected(pilot: Pilot) -> bool:
    return pilot.stage is PilotStage.LEAVING and not pilot.job
