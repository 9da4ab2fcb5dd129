import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodeagent.protocol.attempt import Need, Rule
from nodeagent.protocol.rule_file import RuleError, alternatives, make_rule, parse_rules

TEXT = "# mine\n\nSTAY\tpython3  # starts others\n  move '/opt/my tools/c#'"
RULES = (Rule("python3", False, "f:3"), Rule("/opt/my tools/c#", True, "f:4"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_file_is_read_however_it_was_saved(encoding, newline):
    assert parse_rules(TEXT.replace("\n", newline).encode(encoding), "f") == RULES


@pytest.mark.parametrize(
    ("line", "cure"),
    [
        (b"keep awk", "write stay PATTERN"),
        (b"stay", "write stay PATTERN"),
        (b"retry fit 3", "write retry PATTERN times=N"),
        (b"retry fit times=-1", "from 0 to 100"),
        (b"retry fit times=101", "from 0 to 100"),
        (b"retry times=2", "names no program"),
        (b"need a", "does not end with an amount"),
        (b"need a mem=4 G", "does not end with an amount"),
        (b"need mem=4G", "names no program"),
        (b"need a mem=4", "500M or 30G"),
        (b"need a cpus=0", "from 1"),
        (b"need a disk=4G", "cannot need 'disk'"),
        (b"need a gpus=1 gpus=2", "twice"),
        (b"stay awk sed", "its own rule"),
        (b"stay awk,sed", "is a list"),
        (b"stay /bin/awk, /bin/sed", "is a list"),
        (b"stay /bin/awk /bin/sed", "its own rule"),
        (b"stay 'awk", "lone quote"),
        ("stay \u201cawk\u201d".encode(), "curly quote"),
        ("stay awk\xa0sed".encode(), "no-break"),
        ("stay awk\u200b".encode(), "invisible"),
        (b"stay {a,b", "close it"),
        (b"stay {a,}", "names no program"),
        (b"stay python[23]", "write {a,b}"),
        (b"stay /opt/bin/", "add *"),
        (b"stay ../x", "full path"),
        (b"stay $HOME/x", "~/"),
        (b"stay system:/bin/x", "only a name"),
        (b"stay a\1b", "not text"),
        (b"stay caf\xe9", "UTF-8"),
        (b"stay " + b"{a,b}" * 100, "use *"),
        (b"stay " + b"x" * 2000, "shorten"),
    ],
)
def test_mistake_is_refused_with_its_line_and_cure(line, cure):
    with pytest.raises(RuleError, match=r"^f:2: ") as refusal:
        parse_rules(b"move sed\n" + line, "f")
    assert cure in str(refusal.value)


@pytest.mark.parametrize("path", ["/home/Ann\u2019s/x", "/data/a,b/x", "/it's/x", "/a\xa0b/x"])
def test_a_path_keeps_what_was_typed(path):
    assert parse_rules(f"stay {path}".encode(), "f")[0].pattern == path


def test_too_many_patterns_are_refused():
    with pytest.raises(RuleError, match="f:40: more than"):
        parse_rules((b"stay " + b"{a,b}" * 8 + b"\n") * 100, "f")


def test_braces_multiply():
    assert alternatives("{a,b}x{,.1}") == ["ax", "ax.1", "bx", "bx.1"]


def test_option_with_undecodable_bytes_is_refused():
    with pytest.raises(RuleError, match=r"^--stay: "):
        make_rule("caf\udce9", False, "--stay")


@given(st.binary() | st.text("ab{},*/~. #'\r\n\0").map(lambda text: f"stay {text}".encode()))
def test_any_content_gives_usable_rules_or_one_line(content):
    try:
        rules = parse_rules(content, "f")
    except RuleError as error:
        assert str(error).startswith("f:") and str(error).isprintable()
    else:
        assert all(each and "\0" not in each for r in rules for each in alternatives(r.pattern))


def test_need_follows_its_pattern_in_any_order_and_case():
    (rule,) = parse_rules(b"NEED '/my tools/a.py'\tgpus=1 Mem=1.5gb cpus=8 # why\r\n", "f")
    assert rule == Rule("/my tools/a.py", True, "f:1", Need(8, 3 << 29, 1))


def test_retry_rule_has_a_count_or_the_default():
    rules = parse_rules(b"retry fit.py\r\nRETRY\t'/my tools/x'  times=0 # never", "f")
    assert [(each.pattern, each.retries) for each in rules] == [("fit.py", 3), ("/my tools/x", 0)]
