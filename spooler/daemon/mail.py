"""Tells a job's owner, through the site's mail program, that a task began or ended."""

import asyncio
import logging
from asyncio.subprocess import DEVNULL, PIPE

from spooler.core.effects import Mail
from spooler.model.job import Occasion

BACKLOG = 1000
PATIENCE_SECONDS = 60
_VERBS = {
    Occasion.BEGIN: "Started",
    Occasion.END: "Complete",
    Occasion.ABORT: "Aborted",
    Occasion.SUSPEND: "Suspended",
}

log = logging.getLogger(__name__)


class Outbox:
    def __init__(self) -> None:
        self.mailer = "mail"
        self._letters: asyncio.Queue[Mail] = asyncio.Queue(BACKLOG)

    def post(self, mail: Mail) -> None:
        if self._letters.full():
            log.warning("no mail for job %d: %d letters wait already", mail.job.id, BACKLOG)
        else:
            self._letters.put_nowait(mail)

    async def deliver(self) -> None:
        while True:
            mail = await self._letters.get()
            try:
                await self._send(mail)
            except OSError as error:
                log.warning("no mail for job %d: %s; set `mailer`", mail.job.id, error)

    async def _send(self, mail: Mail) -> None:
        job = mail.job
        subject = f"Job {job.label(mail.task)} ({job.spec.name}) {_VERBS[mail.occasion]}"
        lines = [subject, f" User        = {job.owner.name}"]
        if record := mail.record:
            lines += [f" Exit Status = {record.status}", f" {record.detail}"]
        for address in job.spec.mail_to or (job.owner.name,):
            process = await asyncio.create_subprocess_exec(
                self.mailer, "-s", subject, address, stdin=PIPE, stdout=DEVNULL
            )
            try:
                letter = "\n".join(lines).encode() + b"\n"
                await asyncio.wait_for(process.communicate(letter), PATIENCE_SECONDS)
            except TimeoutError:
                process.kill()
                raise
