"""What a DAG asks of the spooler. Each call waits out a restart, and takes effect once."""

from collections.abc import Iterator

from msgspec import msgpack

from spooler.connection import Connection
from spooler.model import requests
from spooler.model.refusal import Refusal
from spooler.model.requests import Family, NewJob
from spooler.model.summary import JobInfo


def submit(jobs: list[NewJob]) -> tuple[list[int], str]:
    """The ids of those that were accepted, which are the first; and why the next was not."""
    ids: list[int] = []
    try:
        for reply in Connection().replies(requests.SubmitJobs(jobs, ())):
            ids = msgpack.decode(reply, type=list[int])
    except Refusal as refusal:
        return ids, str(refusal)
    return ids, ""


def cancel(jobs: list[int]) -> None:
    if jobs:
        list(Connection().replies(requests.ActOnJobs("cancel", jobs)))


def publish(job: int, counts: dict[str, int]) -> None:
    list(Connection().replies(requests.PublishCounts(job, counts)))


def is_live(job: int, name: str) -> bool:
    """Also checks the name of its output file, as the number may be from another spooler."""
    try:
        *_, reply = Connection().replies(requests.OutputsQuery(job, None))
        *_, listed = Connection().replies(requests.JobsQuery([job]))
    except Refusal:
        return False
    output = msgpack.decode(reply, type=list[requests.Output])[0].path
    ours = output.rpartition(b"/")[2].decode(errors="surrogateescape") == name.rpartition("/")[2]
    return ours and not msgpack.decode(listed, type=list[JobInfo])[0].ended


def follow(job: int) -> Iterator[Family]:
    """For ever. After a restart of the spooler it tells of all the children again."""
    decoder = msgpack.Decoder(Family)
    return map(decoder.decode, Connection().replies(requests.FollowChildren(job)))
