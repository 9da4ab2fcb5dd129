from contextlib import suppress

from hypothesis import given
from hypothesis import strategies as st

from spooler.dialects.pbs import request as requests
from spooler.dialects.pbs.ids import parse_id, parse_tasks
from spooler.dialects.pbs.resources import chunks_of
from spooler.dialects.pbs.words import directives
from spooler.model.refusal import Refusal

PIECES = "-l -t -J -W -v -a -N -p nodes= select= :ppn= mem= walltime= depend= + : , % - 0 7 gb ' \""
lines = st.lists(st.sampled_from([*PIECES.split(), " ", " ", "\udcff"]), max_size=10).map("".join)


@given(lines)
def test_a_directive_is_refused_or_gives_a_request_that_can_be_stored(line):
    request, script = requests.Request(), f"#PBS {line}\n".encode(errors="surrogateescape")
    with suppress(Refusal):
        requests.take(request, directives(script, "#PBS", "job", requests.LETTERS, []), 0)
        stored = requests.decode("pbs", requests.encode(request))
        assert chunks_of(stored) == chunks_of(request)
        assert not stored.variables


@given(st.sets(st.integers(0, 50), min_size=1))
def test_a_list_of_tasks_names_just_those(tasks):
    assert set(parse_tasks(",".join(map(str, tasks)))) == tasks


@given(st.integers(1, 10**9), st.sampled_from(["", ".master", "[]", "[].a.example.org", "@b"]))
def test_an_id_is_known_by_its_number(job, rest):
    assert parse_id(f"{job}{rest}") == (job, None)
