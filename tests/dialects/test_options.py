import pytest

from spooler.dialects.options import Given, Option, of_letters, parse
from spooler.model.refusal import Refusal

TABLE = (
    Option("time", "LIMIT", letter="t"),
    Option("timid"),
    Option("clock", "LIMIT", same_as="time"),
    Option("reboot", "", "ask an admin", refused=True),
    *of_letters("qN:"),
)


def test_every_spelling_of_an_option_gives_its_name():
    words = ["-t1", "x", "--time=2", "--clo", "3", "-qN", "a", "--", "-t"]
    given, operands = parse(words, TABLE, anywhere=True, cure="")
    assert given == [*(Given("time", n) for n in "123"), Given("q", ""), Given("N", "a")]
    assert operands == ["x", "-t"]


def test_the_first_operand_can_end_the_options():
    assert parse(["x", "-t1"], TABLE, anywhere=False, cure="") == ([], ["x", "-t1"])


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("-z", "there is no option -z; see -h"),
        ("--q", "there is no option --q; see -h"),
        ("-t", "-t needs a value; see -h"),
        ("--timid=1", "--timid takes no value; see -h"),
        ("--tim", "--tim starts the names of several options; see -h"),
        ("--reboot", "--reboot is not supported; ask an admin"),
    ],
)
def test_a_wrong_option_is_refused_by_name(word, message):
    with pytest.raises(Refusal) as refusal:
        parse([word], TABLE, anywhere=True, cure="see -h")
    assert str(refusal.value) == message


def test_an_optional_value_must_be_joined_to_its_option():
    table = (Option("nice", "[N]", letter="n"),)
    given, operands = parse(["--nice", "1", "--nice=2", "-n3", "-n"], table, anywhere=True, cure="")
    assert ([each.value for each in given], operands) == (["", "2", "3", ""], ["1"])
