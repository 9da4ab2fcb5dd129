import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodeagent.protocol.text import NotText, decode, look_alike


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "\r\r\n"])
def test_files_from_windows_read_the_same_even_when_joined(end):
    saved = f"caf\xe9{end}".encode("utf-8-sig")
    assert decode(saved + saved + b"\x1a") == "caf\xe9\ncaf\xe9\n"


@given(st.binary().map(lambda raw: raw.translate(None, b"\0\r\x1a\xef")))
def test_bytes_of_any_other_encoding_come_back_unchanged(content):
    assert os.fsencode(decode(content)) == content


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32"])
def test_a_wide_encoding_is_named_and_not_guessed(encoding):
    with pytest.raises(NotText, match="save it as UTF-8"):
        decode("stay awk\n".encode(encoding))


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("-N \u201ca b\u201d", "a curly quote, U+201C"),
        ("A=\u2018b\u2019", "a curly quote, U+2018"),
        ("\u2013N a", "a typeset dash, U+2013"),
        ("-N\xa0a", "a no-break space, U+00A0"),
        ("-N\u2009a", "a typeset space, U+2009"),
        ("-N a\u200b", "an invisible character, U+200B"),
        ("-o Ann\u2019s/2020\u201321", ""),
        ('-o "\u201ca\xa0b\u201d"', ""),
    ],
)
def test_a_look_alike_is_named_only_where_it_may_stand_for_syntax(text, name):
    assert look_alike(text).partition(";")[0] == name
