"""A replica or a pipe that stands for a redirected file keeps that file's order and its locks."""

import pytest

from tests.nodeagent.moving.jobs import run

# No node can open a file that has no name. The script reads it by descriptor 4.
PRELUDE = """ln -s /usr/bin/perl heavy.pl; ln -s /usr/bin/python3 heavy.py; . $CASES/waits
exec 3{} log 4< log; rm log
"""
REDIRECTIONS = {"replica": ">", "appended": ">>"}
SIGNS = {
    "new file": 'open my $f, ">", "sign.$n"',
    "new directory": 'mkdir "sign.$n"',
    "rename": 'rename "spare.$n", "sign.$n"',
    "child": 'system "touch", "sign.$n"',
}


def run_with(cluster, redirection, script):
    job = run(cluster, PRELUDE.format(redirection) + script)
    assert job.status == 0, job.output
    assert all(program.moved for program in job.programs)
    return job.output


@pytest.mark.parametrize("redirection", REDIRECTIONS.values(), ids=REDIRECTIONS)
@pytest.mark.parametrize("sign", SIGNS.values(), ids=SIGNS)
def test_output_is_in_the_log_before_a_later_file_shows(pair, redirection, sign):
    script = f"""touch spare.{{1..3}}
    ./heavy.pl -e 'for $n (1..3) {{ syswrite STDOUT, "x" x 299999 . "."; {sign};
        select undef, undef, undef, 0.01 until -e "seen.$n" }}' >&3 &
    for n in 1 2 3; do
        until [ -e sign.$n ]; do :; done; stat -Lc %s /dev/fd/4; touch seen.$n
    done; wait"""
    assert run_with(pair, redirection, script).split() == ["300000", "600000", "900000"]


QUIET_SIGNS = {
    "write to an open file": ("syswrite $f, 1", "[ -s sign ]"),
    "unlock": ("flock $f, 8", "flock -n sign true"),
    "close of a locked file": ("close $f", "flock -n sign true"),
    "write after the log is closed": ("close STDOUT; close L; syswrite $f, 1", "[ -s sign ]"),
}


@pytest.mark.parametrize("redirection", REDIRECTIONS.values(), ids=REDIRECTIONS)
@pytest.mark.parametrize(("sign", "shows"), QUIET_SIGNS.values(), ids=QUIET_SIGNS)
def test_log_on_any_descriptor_is_written_before_a_sign_that_makes_no_name(
    pair, redirection, sign, shows
):
    """The program then sleeps, since a look at a file would flush the log too."""
    script = f"""./heavy.pl -e 'open L, ">&=3"; open $f, ">sign"; flock $f, 2; mkdir "began";
        syswrite L, "x" x 3000 for 1..2000; {sign}; sleep 60' >&3 &
    eventually test -e began; until {shows}; do :; done; stat -Lc %s /dev/fd/4; kill $!"""
    assert run_with(pair, redirection, script) == "6000000\n"


def test_program_that_reads_its_own_log_by_name_finds_it_complete(pair):
    script = """exec 5> named; ./heavy.pl -e 'for (1..50) {
        syswrite STDOUT, "x"; -s "named" == $_ or die }' >&5; wc -c < named"""
    assert run_with(pair, ">", script) == "50\n"


REWRITES = {
    "header": ('sysseek STDOUT, 0, 0; syswrite STDOUT, "new"', "newx 200000"),
    "middle": ('sysseek STDOUT, 99_998, 0; syswrite STDOUT, "new"', "xnewx 200000"),
    "shorter": ('truncate STDOUT, 1; sysseek STDOUT, 1, 0; syswrite STDOUT, "new"', "xnew 4"),
}


@pytest.mark.parametrize("redirection", [">", "<>"])
@pytest.mark.parametrize(("rewrite", "content"), REWRITES.values(), ids=REWRITES)
def test_bytes_that_a_running_program_has_rewritten_are_seen(pair, redirection, rewrite, content):
    script = f"""show() {{ echo $(tr -s x < /dev/fd/4) $(wc -c < /dev/fd/4); }}
    ./heavy.pl -e 'syswrite STDOUT, "x" x 200_000; mkdir "first"; {rewrite}; mkdir "sign";
        select undef, undef, undef, 0.01 until -e "go"' >&3 &
    until [ -e sign ]; do :; done; show; touch go; wait; show"""
    assert run_with(pair, redirection, script).splitlines() == [content] * 2


def test_changes_to_a_copy_that_the_program_also_reads_are_seen_while_it_runs(pair):
    script = """echo 12345 >&3
    ./heavy.pl -e 'open F, "+<&=3"; for $n (1, 2) { sysseek F, $n, 0; syswrite F, "x";
        mkdir "sign.$n"; select undef, undef, undef, 0.01 until -e "seen.$n" }' &
    for n in 1 2; do until [ -e sign.$n ]; do :; done; cat /dev/fd/4; touch seen.$n; done; wait"""
    assert run_with(pair, "<>", script) == "1x345\n1xx45\n"


def test_one_who_polls_sees_rewritten_bytes(pair):
    script = """./heavy.pl -e 'syswrite STDOUT, "old"; mkdir "first";
        sysseek STDOUT, 0, 0; syswrite STDOUT, "new"; sleep 100' >&3 &
    eventually grep -q new /dev/fd/4 && echo seen; kill $!"""
    assert run_with(pair, ">", script) == "seen\n"


@pytest.mark.parametrize("redirection", REDIRECTIONS.values(), ids=REDIRECTIONS)
def test_log_is_written_before_a_later_word_in_a_pipe(pair, redirection):
    script = """./heavy to 3 logged say told await go |
        { read -r; read -r line <&4; echo "$line"; touch go; }"""
    assert run_with(pair, redirection, script) == "logged\n"


def test_output_is_in_a_pipe_before_a_later_file_shows(pair):
    script = """{ ./heavy say first append sign x await go &
        until [ -e sign ]; do :; done; echo second; touch go; wait; } | cat"""
    assert run_with(pair, ">", script) == "first\nsecond\n"


def test_output_of_children_that_have_moved_on_comes_first_too(pair):
    script = """child='./heavy env BPSPOOL_AGENT say line@ append sign.@ x await go'
    seq 4 | ./heavy run xargs -P4 -I@ $child >&3 &
    until [ ${#seen[@]} = 4 ]; do for n in 1 2 3 4; do
        [[ ! -e sign.$n ]] || { seen[n]=1; [[ $(< /dev/fd/4) = *line$n* ]] || echo late; }
    done; done
    touch go; wait; grep -v ^line <&4 | sort -u | wc -l"""
    job = run(pair, PRELUDE.format(">") + script)
    assert (job.output, job.status) == ("2\n", 0)


def locker(code):
    """Each has an open file of its own, as descriptor 5."""
    start = "import fcntl, os, signal, time; from fcntl import *"
    return f'./heavy.py -ISc "{start}\n{code}" 5>> /dev/fd/4'


@pytest.mark.parametrize("lock", ["flock", "lockf"])
def test_lock_holds_between_nodes_and_is_waited_for(pair, lock):
    first = f"""{lock}(5, LOCK_EX); os.mkdir('held')
while not os.path.exists('go'): time.sleep(0.01)
os.write(5, b'first '); {lock}(5, LOCK_UN)
while not os.path.exists('end'): time.sleep(0.01)"""
    second = f"""try: {lock}(5, LOCK_EX | LOCK_NB)
except BlockingIOError: os.mkdir('go')
{lock}(5, LOCK_EX); os.write(5, b'second'); os.mkdir('end')"""
    script = f"{locker(first)} &\neventually test -e held; {locker(second)}; wait; cat <&4"
    assert run_with(pair, ">>", script) == "first second"


def test_signal_ends_the_wait_for_a_lock_that_the_script_holds(pair):
    code = """signal.signal(signal.SIGALRM, lambda *_: os.write(1, b'late') and os._exit(0))
signal.setitimer(signal.ITIMER_REAL, 0.05); flock(5, LOCK_EX); print('locked')"""
    assert run_with(pair, ">>", f"flock 3; {locker(code)}") == "late"


def test_lock_on_an_inherited_file_outlasts_the_program(pair):
    script = """./heavy.pl -e 'open my $f, ">&=", 3; flock $f, 2 or die'
    flock -n 4 || echo held; exec 3>&-; flock -n 4 && echo free"""
    assert run_with(pair, ">", script) == "held\nfree\n"
