from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spooler.model.refusal import Refusal
from spooler.provision.host_names import MAX_HOSTS, expand


def test_ranges_keep_their_zeros_and_each_host_comes_once():
    hosts = expand(["n[08-10,3],root@r[1-2]c[0,1]", "n09"])
    assert hosts == ["n08", "n09", "n10", "n3", "root@r1c0", "root@r1c1", "root@r2c0", "root@r2c1"]


@pytest.mark.parametrize("word", ["n[3-1]", "n[1-", "n[]", "-oProxy", "a;b", "", "n[0-999999999]"])
def test_a_bad_or_huge_pattern_is_refused(word):
    with pytest.raises(Refusal):
        expand([word])


@given(st.text("n[]-,019@. ", max_size=24))
def test_any_text_gives_plain_names_or_a_refusal(word):
    with suppress(Refusal):
        hosts = expand([word])
        assert len(hosts) <= MAX_HOSTS
        assert expand(hosts) == hosts
