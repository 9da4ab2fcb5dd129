"""qstat on states that take other users, other dialects or very many jobs to reach."""

import asyncio
from types import SimpleNamespace

import pytest

from nodeagent.protocol.attempt import User
from spooler.core import machine
from spooler.dialects.gridengine.qstat import qstat
from spooler.dialects.gridengine.request import Request, encode
from spooler.dialects.pacing import LINES
from spooler.dialects.registry import CONVENTIONS
from spooler.model import events
from spooler.model.job import Condition, Dependency, JobSpec, Payload
from spooler.model.site import Site
from spooler.model.snapshot import Snapshot

ALICE, BOB = User("alice", 1001, 1001), User("bob", 1002, 1002)
PAYLOAD = Payload(
    (),
    b"/",
    (b"TOKEN=secret", b"SGE_O_PATH=/secret/bin"),
    script=b"echo secret script",
    request=encode(Request(variables=("TOKEN",))),
)


@pytest.fixture
def state():
    return machine.restore(Site("master"), Snapshot(), 0, CONVENTIONS)


def submit(state, owner=ALICE, **spec):
    job = JobSpec("job", "gridengine", **spec)
    machine.handle(state, events.Submit(owner, "staff", job, held=True), 1)
    return state.last_job


def ask(state, *arguments, user=ALICE, defaults=b"", between_slices=lambda: None):
    out, err = [], []

    async def read_file(path):
        assert path == b"/home/.sge_qstat"
        return defaults

    async def flush():
        between_slices()

    async def usage(jobs):
        return {}

    call = SimpleNamespace(
        command="qstat",
        arguments=list(arguments),
        state=state,
        scheduler=state.scheduler,
        user=user,
        home=b"/home",
        out=out.append,
        err=err.append,
        hint=err.append,
        flush=flush,
        read_file=read_file,
        usage=usage,
        payload=lambda job: PAYLOAD,
        request=lambda job: PAYLOAD.request,
    )
    status = asyncio.run(qstat(call))
    return SimpleNamespace(status=status, out="".join(out), err="".join(err), pieces=out)


@pytest.mark.parametrize("form", [(), ("-xml",)])
def test_only_the_owner_sees_variables_and_nobody_the_script(state, form):
    job = str(submit(state))
    assert "secret" not in ask(state, "-j", job, *form, user=BOB).out
    own = ask(state, "-j", job, *form).out
    assert "TOKEN" in own
    assert "secret script" not in own


def test_dependency_that_can_never_be_met_is_pointed_out(state):
    first = submit(state, BOB)
    second = submit(state, BOB, dependencies=(Dependency(first, Condition.SUCCEEDED),))
    third = submit(state, dependencies=(Dependency(second),))
    machine.handle(state, events.Cancel(first, None, "bob"), 2)
    assert ask(state, user=BOB).err.startswith(f"job {second} can never start")
    assert ask(state).err.startswith(f"job {third} can never start")
    assert "can never start" in ask(state, "-j", str(third)).out


def test_long_id_moves_the_columns_and_is_not_cut(state):
    state.last_job = 123_456_789_011
    submit(state)
    assert ask(state).out.splitlines()[2].startswith("123456789012 ")


def test_long_listing_comes_in_slices_while_jobs_end(state):
    for _ in range(3 * LINES):
        submit(state)

    def cancel_the_last():
        machine.handle(state, events.Cancel(max(state.jobs), None, "alice"), 2)

    answer = ask(state, "-r", between_slices=cancel_the_last)
    listed = {int(line[:7]) for line in answer.out.splitlines() if line[:7].strip().isdigit()}
    assert listed >= set(state.jobs)
    assert max(piece.count("\n") for piece in answer.pieces) <= LINES


def test_command_line_takes_the_place_of_a_default(state):
    submit(state, BOB)
    defaults = b"\xef\xbb\xbf# Everyone's\r\n-u * -s p\r\n"
    assert "bob" in ask(state, defaults=defaults).out
    assert ask(state, "-u", "alice", defaults=defaults).out == ""


def test_bad_default_names_its_file(state):
    answer = ask(state, defaults=b"-nosuch")
    assert (answer.status, answer.err.split(":")[0]) == (1, "/home/.sge_qstat")
