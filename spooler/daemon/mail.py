"""Tells a job's owner, through the site's mail program, that a task began or ended."""

import asyncio
import logging
import re
from asyncio.subprocess import DEVNULL, PIPE

from nodeagent.protocol.text import printable
from spooler.core.effects import Mail
from spooler.model.job import MailWhen
from spooler.model.script_line import is_plain

BACKLOG = 1000
PATIENCE_SECONDS = 60
_VERBS = {
    MailWhen.BEGIN: "Started",
    MailWhen.END: "Complete",
    MailWhen.ABORT: "Aborted",
    MailWhen.FAIL: "Failed",
    MailWhen.SUSPEND: "Suspended",
    MailWhen.REQUEUE: "Requeued",
    MailWhen.STUCK: "Has a dependency that can never be met",
    MailWhen.TIME_LIMIT: "Reached time limit",
    MailWhen.TIME_LIMIT_50: "Reached 50% of time limit",
    MailWhen.TIME_LIMIT_80: "Reached 80% of time limit",
    MailWhen.TIME_LIMIT_90: "Reached 90% of time limit",
}
_OWNER = re.compile(r"\$(USER|LOGNAME)\b|\$\{(USER|LOGNAME)\}")

log = logging.getLogger(__name__)


def address_of(written: str, owner: str) -> str:
    """Sites hand out templates with `$USER@site` in a directive, where no shell expands it."""
    return _OWNER.sub(lambda _: owner, written)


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
        label, verb = job.label(mail.task), _VERBS[mail.mail_when]
        heading = f"Job {label} ({job.spec.name}) {verb}"
        # The subject is on the mailer's command line, where a wrapper may hand it to a shell.
        subject = heading if is_plain("job_name", job.spec.name) else f"Job {label} {verb}"
        lines = [heading, f" User        = {job.owner.name}"]
        if record := mail.record:
            lines += [f" Exit Status = {record.status}", f" {record.detail}"]
        for written in job.spec.mail_to or (job.owner.name,):
            address = address_of(written, job.owner.name)
            process = await asyncio.create_subprocess_exec(
                self.mailer, "-s", subject, address, stdin=PIPE, stdout=DEVNULL
            )
            try:
                # A user's text must not start a line: mailx runs one that starts with "~!".
                letter = "\n".join(map(printable, lines)).encode() + b"\n"
                await asyncio.wait_for(process.communicate(letter), PATIENCE_SECONDS)
            except TimeoutError:
                process.kill()
                raise
