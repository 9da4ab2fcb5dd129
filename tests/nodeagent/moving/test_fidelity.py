"""Scripts beyond the idioms. Each must print what it prints when nothing moves."""

import pytest

from nodeagent.protocol.trace import MAX_BYTES
from tests.nodeagent.moving.jobs import IDIOMS, laptop_output, run

PYTHON = "ln -s /usr/bin/python3 heavy.py\n"
SCRIPTS = {
    "header rewritten in a file that the node cannot see": """
        ./heavy say 'size ????' bytes 3000000 seek 1 0 say 'size 0005' > $private/out
        cksum < $private/out""",
    "header rewritten behind the script's own output": """
        { echo first; ./heavy say '????' say body seek 1 6 say good; echo after; } > $private/out
        cat $private/out""",
    "bytes rewritten before the program's own": """
        { echo first line; ./heavy say second seek 1 0 say FIRST; } > $private/out
        cat $private/out""",
    "file changed in place": """
        seq 100000 > $private/f
        { ./heavy line 3 to 3 X seek 3 588895 to 3 end; echo more >&3; } 3<> $private/f
        cksum < $private/f""",
    "file truncated": PYTHON
    + """
        seq 50000 > $private/f
        ./heavy.py -c 'import os; os.ftruncate(3, 7)' 3<> $private/f; cat $private/f""",
    "standard output reopened by name": """
        ./heavy save /dev/stdout <<< text > $private/f; cat $private/f""",
    "input rewound in a file that the node cannot see": """
        seq 500000 > $private/in
        { read -r a; ./heavy line 0 seek 0 0 line 0 seek 0 3000000; head -n 2; } < $private/in""",
    "sole writer has the file itself": """
        : > out; ./heavy say one read out > out 2>&1 < /dev/null &
        until [ "$(wc -c < out)" -gt 8 ]; do sleep 0.01; done; kill $!; wait 2> /dev/null
        head -n 2 out""",
    "late sibling shares the offset": """
        { ./heavy count a 3000 & ./heavy count b 3000 & } > out; wait; sort out | cksum""",
    "large pipe is read only in part": """
        ./heavy bytes 9000000 | { ./heavy take 5000001 | cksum; cksum; }""",
    "closed input breaks the writer's pipe at once": """
        { yes; touch broken; } | ./heavy close 0 await broken say seen""",
    "short reader breaks a modest output": """
        ./heavy bytes 300000 | (./gauge full; head -c 1 | wc -c); echo ${PIPESTATUS[0]}""",
    "reader has gone before the start": """
        { until [ -e gone ]; do sleep 0.01; done; ./heavy say x; echo $? > status; } |
            { exec <&-; touch gone; }
        cat status""",
    "file size limit": """
        (ulimit -f 99999 -c 0; exec ./heavy seek 1 102390000 bytes 90000 > $private/f) 2>&- &
        wait $! 2> /dev/null; echo $?; stat -c %s $private/f""",
    "program stops itself": """
        ./heavy raise STOP say continued &
        until grep -q '^State:.T' /proc/$!/status; do sleep 0.01; done
        echo stopped; kill -CONT $!; wait $!""",
    "program signals its parent": PYTHON
    + """
        trap 'echo got it' USR1
        ./heavy.py -c 'import os; os.kill(os.getppid(), 10)'; echo after""",
    "program starts a session": PYTHON + "./heavy.py -c 'import os; os.setsid(); print(1)'",
    "timeout ends the program's children": """
        timeout 0.5 ./heavy run sh -c 'sleep 1000; :' | cat; echo ${PIPESTATUS[0]}""",
    "daemon writes to a file": """
        ./heavy say early daemon await go say late > $private/log; touch go
        until grep -q late $private/log; do sleep 0.01; done; cat $private/log""",
    "signal ends a program whose reader is stuck": """
        mkfifo pipe; sleep 1000 < pipe & reader=$!
        ./heavy bytes 200000 > pipe & ./gauge full < pipe
        kill $!; wait $!; echo $?; kill $reader""",
    "sockets as standard streams": """
        /usr/bin/perl -MSocket -e '
            socketpair(A, B, AF_UNIX, SOCK_STREAM, 0);
            if (!fork) { open STDIN, "<&B"; open STDOUT, ">&B"; exec qw(./heavy line 0 cat) }
            close B; syswrite A, "one\\ntwo\\n"; shutdown A, 1; print <A>; wait'""",
    "semaphore pipe is inherited and left alone": """
        mkfifo tokens; exec 6<> tokens; rm tokens; echo a >&6; echo b >&6
        ./heavy say ran; ./heavy line 6 to 6 c; read -u 6 x; read -u 6 y; echo $x $y""",
}


@pytest.mark.parametrize("script", SCRIPTS.values(), ids=SCRIPTS)
def test_moved_programs_behave_as_local_ones(pair, script):
    expected = laptop_output(pair, script)
    job = run(pair, script, stays=("/usr/bin/perl",))
    assert job.output == expected != ""
    assert job.programs
    assert [program.reason for program in job.programs if not program.moved] == []


def test_write_that_fails_on_the_master_fails_the_program(pair):
    job = run(pair, "(exec >> log; rm log; trap '' XFSZ; ulimit -f 1; ./heavy bytes 9000); echo $?")
    file = f"{job.directory}/log (deleted)"
    line = f"bpspool: ./heavy: write error on descriptor 1 ({file}): File too large"
    assert job.output.splitlines() == [line, "1"]


@pytest.mark.parametrize(
    "idiom", ["time-counts-moved-programs", "signal-reaches-the-group-or-the-program-alone"]
)
def test_time_and_signals_work_when_the_trace_is_full(pair, idiom):
    fill = f"truncate -s {MAX_BYTES} $BPSPOOL_AGENT/traces/$JOB_ID"
    job = run(pair, f"{fill}; bash $CASES/{idiom}.sh 2> errors")
    assert job.output == (IDIOMS / f"{idiom}.expected").read_text()


def test_script_that_is_named_like_a_keeper_is_an_ordinary_ancestor(pair):
    """The search for the file's other writers must not end at it."""
    script = """printf '#!/bin/bash\\n./heavy say first await go say third\\n' > keeper
    chmod +x keeper
    { ./keeper & until grep -q first log; do sleep 0.01; done; echo second; touch go; wait; } > log
    cat log"""
    assert run(pair, script).output == "first\nsecond\nthird\n"
