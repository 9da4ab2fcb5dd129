"""A program stays if its node would see other files than the script does."""

import pytest

from tests.cluster import can_mount
from tests.nodeagent.moving.jobs import run

STAYS = {
    "directory": ("cd $private; $OLDPWD/heavy", "its directory"),
    "program": ("cp heavy $private/heavy; $private/heavy", "the program"),
    "input": ("echo x > $private/in; ./heavy read $private/in", "/private/in"),
    "new output": ("./heavy args -o $private/new/deep", "/private"),
    "joined option": ("./heavy args -o$private/new", "/private"),
    "long option": ("./heavy args --out=$private/new", "/private"),
    "list": ("./heavy args a,$private/new,b", "/private"),
    "inline script": ("./heavy args \"open('$private/new', 'w')\"", "/private"),
    "relative path": ("./heavy args ../private/new", "../private"),
    "dangling link": ("ln -s $private/new link; ./heavy args link", "/private"),
    "library path": ("LD_LIBRARY_PATH=/usr/lib:$private ./heavy", "its environment"),
    "temporary directory": ("TMPDIR=$private ./heavy", "its environment"),
    "interpreter": (
        "cp /bin/true $private/run; echo '#!/usr/bin/env run' > heavy; PATH=$PATH:$private ./heavy",
        "its interpreter",
    ),
    "named pipe": ("mkfifo fifo; ./heavy args fifo", "fifo is a named pipe"),
    "directory descriptor": ("./heavy 5< $private", "its descriptor 5"),
    "datagram socket": ("./heavy 5<> /dev/udp/127.0.0.1/9", "its descriptor 5"),
    "run path": (
        "cc -o $PWD/linked $CASES/heavy.c -Wl,-rpath,$private; mv linked heavy; ./heavy",
        "a library that it needs",
    ),
    "removed directory": ("mkdir d; cd d; rmdir ../d; $OLDPWD/heavy", "has been removed"),
}
MOVES = {
    "pattern": "./heavy args /foo/ s/a/b/ 'a / b' https://example.invalid/x",
    "device": "./heavy args /dev/null /dev/stdin /dev/fd/1 /proc/self/status /proc/cpuinfo",
    "system file": "./heavy args /etc/passwd -I/usr/include /usr/share/nonesuch",
    "shared output": "./heavy args --out=$PWD/new/deep $TMPDIR/new",
    "redirection": "echo x > $private/in; ./heavy cat < $private/in > $private/out",
}


pytestmark = pytest.mark.skipif(not can_mount(), reason="nodes need a directory of their own")


@pytest.mark.parametrize(("script", "reason"), STAYS.values(), ids=STAYS)
def test_program_stays_and_the_trace_says_why(pair, script, reason):
    (program,) = run(pair, script).programs
    assert (program.moved, program.status) == (False, 0)
    assert reason in program.reason


@pytest.mark.parametrize("script", MOVES.values(), ids=MOVES)
def test_harmless_path_does_not_hold_a_program_back(pair, script):
    (program,) = run(pair, script).programs
    assert program.moved, program.reason


def test_program_that_stays_finds_its_input_untouched(pair):
    job = run(pair, "seq 3 | ./heavy save $private/copy fds 1; cat $private/copy")
    assert job.output == "open: 0 1 2 3\n1\n2\n3\n"


def test_named_node_without_the_directory_fails(pair):
    job = run(pair, "mkdir $private/d; cd $private/d; $ghost --on node1 -- pwd; echo $?")
    line, status = job.output.splitlines()
    assert "node1 cannot see its directory" in line
    assert status == "255"


def test_named_node_may_be_held_to_the_same_directory(pair):
    job = run(
        pair,
        "cd $private; $ghost --on node1 -- echo any"
        "; $ghost --on node1 --same-directory -- echo same; echo $?",
    )
    anywhere, refusal, status = job.output.splitlines()
    assert (anywhere, status) == ("any", "255")
    assert "node1 cannot see its directory" in refusal
