"""The API refuses a value of the wrong type by its name, before it reaches for a spooler."""

import pytest

from spooler.api import After, Client, Error, Submission


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"memory": "4G"}, 'memory is "4G"; write a whole number'),
        ({"slots": "2"}, 'slots is "2"; write a whole number'),
        ({"placement": "here"}, "write one of auto, master, node"),
        ({"consumables": {"matlab": 0.5}}, "consumables.matlab is 0.5"),
        ({"after": [3]}, "write After(JOB)"),
        ({"after": [After(3, "ok")]}, 'condition is "ok"; write one of'),
        ({"tasks": 5}, "write range(1, N + 1)"),
        ({"command": ["sleep", 1]}, "a word of command is 1; write text"),
    ],
)
def test_a_submission_is_refused_by_the_fields_name(tmp_path, fields, message):
    with pytest.raises(Error) as error:
        Client(tmp_path).submit(Submission(**{"command": ["true"], **fields}))
    assert message in str(error.value)


def test_a_job_that_is_named_by_text_is_refused(tmp_path):
    with pytest.raises(Error, match='is "12"; write a whole number'):
        Client(tmp_path).job("12")
