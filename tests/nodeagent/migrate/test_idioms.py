"""Each script in idioms/ prints with its heavy programs on nodes what it prints on a laptop."""

import pytest

from tests.nodeagent.migrate.hosts import IDIOMS


@pytest.mark.parametrize("case", sorted(IDIOMS.glob("*.sh")), ids=lambda case: case.stem)
def test_script_cannot_tell_that_its_programs_moved(hosts, case):
    script = case.read_text()
    job = hosts.run(script, stderr=b"/dev/null")
    assert job.output == case.with_suffix(".expected").read_text()
    if "# may-stay" not in script:
        assert any(program.moved for program in job.programs)
        stayed = [program for program in job.programs if not program.moved]
        assert [program.reason for program in stayed if not program.signal] == []
