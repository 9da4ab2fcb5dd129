"""Fields whose names in the code differ from those under which the first release stored them."""

import msgspec
import pytest

from spooler.model.attempt import Attempt, Record
from spooler.model.job import Job, JobSpec
from spooler.model.user_log import UserLogEvent


@pytest.mark.parametrize(
    ("struct", "stored"),
    [
        (Attempt, {"disposition": "fate"}),
        (Record, {"disposition": "fate"}),
        (JobSpec, {"job_rules": "conduct"}),
        (Job, {"stuck": "doomed", "stuck_reason": "doom", "timeline": "story"}),
        (UserLogEvent, {"kind": "happening"}),
    ],
)
def test_a_renamed_field_keeps_its_stored_name(struct, stored):
    names = {each.name: each.encode_name for each in msgspec.structs.fields(struct)}
    assert names.items() >= stored.items()
