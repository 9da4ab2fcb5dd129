import re
import tomllib

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spooler.daemon.configuration import MasterTable, QueueTable, Settings, load
from spooler.home import SHIPPED_CONF
from spooler.model.policy import Allowance, NodeTraits, Policy, Pool
from spooler.model.refusal import Refusal
from spooler.model.site import PbsSettings

SHIPPED = (SHIPPED_CONF / "bpspool.toml").read_text()
UNCOMMENTED = re.sub(r"(?m)^# ", "", SHIPPED)
TABLES = {
    ("pbs",): PbsSettings,
    (): Settings,
    ("master",): MasterTable,
    ("queues", "all.q"): QueueTable,
    ("policy",): Policy,
    ("policy", "nodes", "gpu*"): NodeTraits,
    ("policy", "pools", "vision"): Pool,
    ("policy", "users", "*"): Allowance,
    ("policy", "groups", "vision"): Allowance,
}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("conf") / "bpspool.toml"

    def read(content):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load(path, "master").settings

    return read


@pytest.mark.parametrize("place", TABLES)
def test_the_shipped_file_shows_every_key_with_its_default(place):
    table = tomllib.loads(UNCOMMENTED)
    for name in place:
        table = table[name]
    fields = msgspec.structs.fields(TABLES[place])
    assert set(table) == {field.encode_name for field in fields}
    shown = msgspec.convert(table, TABLES[place])
    for field in fields if len(place) < 3 else ():
        if field.default not in (None, msgspec.NODEFAULT) and field.name != "policy":
            assert getattr(shown, field.name) == field.default


def test_the_shipped_file_changes_nothing_and_loads_with_every_line_switched_on(read):
    assert read(SHIPPED) == Settings()
    assert read(UNCOMMENTED).policy.consumables == {"matlab": 4}


def test_a_file_from_windows_reads_the_same(read):
    assert read(UNCOMMENTED.replace("\n", "\r\n").encode("utf-8-sig")) == read(UNCOMMENTED)


def test_a_line_that_is_not_toml_is_shown_with_its_hidden_characters(read):
    with pytest.raises(Refusal, match=r"line 2.*'lease =\\xa05'"):
        read('placement = "Node"\nlease =\xa05\n')
    assert read('placement = "Node"').placement == "node"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("slots = -1", "slots is -1; write a whole number from 0 up to 2,147,483,648"),
        ('view = "no"', 'view is "no"; write true or false'),
        ('listen = "master"', 'listen is "master"; write "HOST:PORT"'),
        ('shared = "/data"', "write a list in [ ], each item a full path"),
        ('shared = ["data"]', 'an item of shared is "data"; write a full path'),
        ('placement = "here"', "write one of auto, master, node"),
        ("[queues.a]\nruntime = 1", "no key `queues.a.runtime`; did you mean `run_time`?"),
        ("[policy.pools.a]", "`policy.pools.a.nodes` is missing"),
        ("[policy.nodes.a]\nattributes = { slots = 1 }", "policy.nodes.a: slots cannot be set"),
        ("cache = 4G", "line 1, 'cache = 4G', has no valid value"),
        ("mailer = \u201cmail\u201d", "has a curly quote"),
        ('mailer = "mail\n', "line 1, 'mailer = \"mail', has a quote that is never closed"),
        ("slots = 1\nslots = 2", "line 2, 'slots = 2', sets a key or a table that is set above"),
        ('shared = ["/a"\n', "a list that is not closed"),
        ("slots = 1".encode("utf-16"), "save it as UTF-8"),
        (b'\nmailer = "\xe9"', "line 2 is not UTF-8"),
    ],
)
def test_a_mistake_is_told_in_our_own_words(read, text, message):
    with pytest.raises(Refusal) as refusal:
        read(text)
    assert message in str(refusal.value)


def test_a_nodes_own_attribute_is_not_taken_for_a_setting(read):
    traits = read('[policy.nodes.a]\nattributes = { lease = "rented" }').policy.nodes["a"]
    assert traits.attributes == {"lease": "rented"}


@pytest.mark.parametrize("text", ["a = " + "[" * 9999, "#" * (2 << 20), '[queues."a b"]'])
def test_a_deep_or_huge_or_unusable_file_is_refused(read, text):
    with pytest.raises(Refusal, match=r"bpspool\.toml"):
        read(text)


VALUES = st.one_of(
    st.integers().map(str),
    st.floats().map(str),
    st.text(max_size=12).map(lambda text: msgspec.json.encode(text).decode()),
    st.sampled_from(['"4G"', '"1:2:3"', '"inf"', "[]", '["\\u0000"]', "{}", "true", "2020-01-01"]),
)
SETTING_LINES = re.findall(r"(?m)^\w+ = .*", UNCOMMENTED)


@given(st.sampled_from(SETTING_LINES), VALUES)
def test_any_value_is_taken_or_refused_in_one_line(read, line, value):
    try:
        settings = read(UNCOMMENTED.replace(line, f"{line.split()[0]} = {value}", 1))
    except Refusal as refusal:
        assert "bpspool.toml" in str(refusal)
    else:
        assert msgspec.msgpack.encode(settings)


@given(st.binary(max_size=60))
def test_any_bytes_are_taken_or_refused(read, content):
    try:
        assert isinstance(read(content), Settings)
    except Refusal as refusal:
        assert "bpspool.toml" in str(refusal)
