"""A moved program is one process to its script: to set up, to measure, to stop and to kill."""

import os
import shlex
import signal
import subprocess
import sys

import psutil
import pytest

from tests.cluster import eventually, is_running
from tests.nodeagent.moving.jobs import Job, laptop_output, run

PYTHON = "ln -s /usr/bin/python3 heavy.py\n"
SETTINGS = {
    "nice -n 7": "nice",
    "nice nice -n 3": "nice",
    "nice -n 30": "nice",
    "env": "nice",
    "ionice -c 3": "ionice",
    "ionice -c 2 -n 6": "ionice",
    "chrt -b 0": "awk '{ print $41 }' /proc/self/stat",
    "setarch -R": "cat /proc/self/personality",
}


def test_priorities_and_personality_reach_the_program(pair):
    script = "\n".join(f"{wrapper} ./heavy run {shows}" for wrapper, shows in SETTINGS.items())
    job = run(pair, script)
    assert job.output == laptop_output(pair, script)
    assert job.output.splitlines()[4:] == ["idle", "best-effort: prio 6", "3", "00040000"]
    assert [program.moved for program in job.programs] == [True] * len(SETTINGS)


@pytest.mark.parametrize("then", ["", "exec"])
def test_cpu_time_of_moved_children_is_read_from_memory(pair, then):
    """The scoreboard is a file, and the path to one may lead through the view."""
    burn = "./heavy.py -c 'while __import__(\"time\").process_time() < 0.3: pass'"
    script = f"""{burn}
    {then} /usr/bin/perl -e 'unlink "$ENV{{BPSPOOL_AGENT}}/scoreboards/$ENV{{BPSPOOL_ATTEMPT}}";
        @spent = times; print int($spent[2] + $spent[3] > 0.25), "\\n"'
    times > spent; tail -n 1 spent"""
    job = run(pair, PYTHON + script, stays=("/usr/bin/perl",))
    if then:
        assert job.output == "1\n"
    else:
        own, shells = job.output.splitlines()
        assert own == "0"
        assert sum(float(each[2:-1]) for each in shells.split()) > 0.25


BIG = """ln -s /usr/bin/perl heavy.pl
./heavy.pl -e '$size = 1e8; vec($kept, $size, 8) = 1; $n++ until (times)[0] > 1.2;
    select undef, undef, undef, 0.01 until -e "go"' &
"""
# Each prints kilobytes and seconds. They open the files in different ways.
WATCHERS = (
    "ps -o rss=,cputimes= -p $!",
    "echo $(grep VmRSS /proc/$!/status | tr -dc 0-9) $(awk '{print ($14+$15)/100}' /proc/$!/stat)",
    "cd /proc/$!; read -r _ pages _ < statm; echo $((pages * 4)) 1; cd $OLDPWD",
    "sed -n 's/VmHWM:\\(.*\\)kB/\\1 1/p' /proc/$!/status",
    f"""{sys.executable} -c 'import psutil, sys; child = psutil.Process(int(sys.argv[1]))
print(child.memory_info().rss // 1024, sum(child.cpu_times()))' $!""",
)


def test_running_program_shows_its_memory_and_cpu_time_under_its_ghosts_pid(pair):
    reported = "until [ $(ps -o cputimes= -p $!) -ge 1 ]; do sleep 0.05; done"
    script = "\n".join((BIG + reported, "{", *WATCHERS, "} > seen; touch go; wait"))
    job = run(pair, script, stays=(os.path.realpath(sys.executable), sys.executable))
    seen = [line.split() for line in (job.directory / "seen").read_text().splitlines()]
    assert len(seen) == len(WATCHERS), job.output
    assert all(97_000 < int(size) < 150_000 and 1 <= float(time) < 3 for size, time in seen), seen
    assert job.programs[0].moved


@pytest.mark.parametrize(("number", "status"), [(signal.SIGCONT, 0), (signal.SIGKILL, 137)])
def test_program_that_is_stopped_on_its_node_can_be_continued_or_killed_there(pair, number, status):
    waits = "./heavy run sh -c 'echo $$ started; until [ -e go ]; do sleep 0.01; done'"
    job = Job(pair, f"{waits} & echo $! > ghost; wait $! 2> /dev/null; echo status $?")
    job.shows("started")
    program = psutil.Process(job.pid_on_node(job.output.split()[0]))
    ghost = psutil.Process(int(eventually((job.directory / "ghost").read_text)))
    for then in (signal.SIGCONT, number):
        program.suspend()
        eventually(lambda: ghost.status() == psutil.STATUS_STOPPED)
        program.send_signal(then)
        eventually(lambda: not is_running(ghost.pid) or ghost.status() != psutil.STATUS_STOPPED)
    job.go()
    assert job.finish().splitlines()[1:] == [f"status {status}"]


WRITER = """./heavy.pl -e 'open F, q(>>out);
    for (;;) { syswrite F, qq(late\\n); select $_, $_, $_, 0.01 }'"""
KILLS = {
    "ghost": f"{WRITER} & victim=$!",
    "group": f"set -m; ({WRITER}; :) & victim=-$!; set +m",
    "parent of a program that moved on": f"""./heavy.pl -e 'system $ARGV[0]' \\
        {shlex.quote(f"$ghost --on node2 -- {WRITER}; :")} & victim=$!""",
}


@pytest.mark.parametrize("start", KILLS.values(), ids=KILLS)
def test_wait_for_a_killed_program_lasts_until_it_has_stopped_writing(fragile, start):
    script = f"""ln -s /usr/bin/perl heavy.pl; {start}
    until [ -e go ]; do sleep 0.01; done
    touch killing; kill -9 -- $victim; wait $! 2> /dev/null; echo fallback > out"""
    job = Job(fragile, script)
    out = job.directory / "out"
    eventually(out.exists)
    for cable in fragile.cables.values():
        cable.cut = True
    job.go()
    eventually((job.directory / "killing").exists)
    size = out.stat().st_size
    eventually(lambda: out.stat().st_size > size + 200)
    for cable in fragile.cables.values():
        cable.cut = False
    job.finish()
    assert out.read_text() == "fallback\n"


def test_wait_for_a_killed_program_lasts_also_while_the_agent_is_away(impatient):
    script = f"""ln -s /usr/bin/perl heavy.pl; {WRITER} &
    until [ -e go ]; do sleep 0.01; done; kill -9 $!; wait $! 2> /dev/null; echo fallback > out"""
    job = Job(impatient, script)
    out = job.directory / "out"
    eventually(out.exists)
    impatient.kill("agent")
    job.go()
    eventually(lambda: "fallback" in out.read_text())
    impatient.up()
    job.finish()
    assert out.read_text() == "fallback\n"


def test_program_handles_the_signals_that_would_stop_it(pair):
    script = """ln -s /usr/bin/perl heavy.pl; . $CASES/waits
    ./heavy.pl -e '$| = 1; $SIG{$_} = sub { print "$_[0] "; mkdir $_[0] } for qw(TSTP TTIN TTOU);
        mkdir "ready"; select undef, undef, undef, 0.01 until -e "go"' &
    eventually test -e ready
    for s in TSTP TTIN TTOU; do kill -$s $!; eventually test -e $s; done; touch go; wait"""
    job = run(pair, script)
    assert job.output.split() == ["TSTP", "TTIN", "TTOU"]
    assert job.programs[0].moved


def test_program_that_does_not_handle_them_stops_by_that_signal(pair):
    script = """ln -s /usr/bin/perl heavy.pl; cp /usr/bin/perl gauge; ./gauge -MPOSIX -e '
    sub await { select undef, undef, undef, 0.01 until -e $_[0] }
    $child = fork or setpgrp, exec "./heavy.pl", "-e", q(
        mkdir "ready"; select undef, undef, undef, 0.01 until -e "go");
    await "ready";
    for ((qw(TSTP TTIN)) x 6) {
        kill $_, $child; waitpid $child, WUNTRACED; print WSTOPSIG(${^CHILD_ERROR_NATIVE}), " ";
        kill CONT => $child; select undef, undef, undef, $pause++ / 2000;
    }
    mkdir "go"; wait; print $?'"""
    job = run(pair, script)
    assert job.output == f"{signal.SIGTSTP:d} {signal.SIGTTIN:d} " * 6 + "0"
    assert job.programs[0].moved


def test_request_to_stop_is_dropped_in_an_orphaned_group(pair):
    script = """ln -s /usr/bin/perl heavy.pl; setsid -w ./heavy.pl -e 'kill TSTP => $$; print 1'"""
    job = run(pair, script)
    assert job.output == laptop_output(pair, script) == "1"
    assert job.programs[0].moved


def test_static_programs_signal_to_its_own_group_reaches_its_script(pair):
    source = (
        "#include <signal.h>\nint main() { signal(SIGUSR1, SIG_IGN); return kill(0, SIGUSR1); }"
    )
    build = ["cc", "-static", "-xc", "-", "-o", pair.folder / "heavy-kill"]
    subprocess.run(build, input=source, text=True, check=True)
    job = run(pair, "trap 'echo script' USR1; ../heavy-kill; :")
    assert job.output == "script\n"
    assert job.programs[0].moved


def test_signal_to_the_programs_own_group_reaches_its_script(pair):
    script = """ln -s /usr/bin/perl heavy.pl; trap 'echo script' USR1
    ./heavy.pl -e '$| = 1; $SIG{USR1} = sub { print "program\\n" }; kill USR1 => 0; sleep 0'"""
    job = run(pair, script)
    assert job.output == "program\nscript\n"
    assert job.programs[0].moved


def test_fakeroot_keeps_its_programs_with_its_daemon(pair):
    """They talk through the message queues of one kernel."""
    inner = "touch file; ./heavy run chown 7:7 file; tar cf file.tar file"
    job = run(pair, f"fakeroot sh -c '{inner}'; tar --numeric-owner -tvf file.tar; ./heavy")
    assert job.output.split()[1] == "7/7"
    assert [program.moved for program in job.programs if program.argv[0] == "./heavy"] == [
        False,
        True,
    ]


WRAPPED = "open open64 openat read close mmap munmap access stat fstat lseek pread getpid getrlimit"


def test_users_preloaded_library_is_not_called_before_its_constructor(pair):
    """Its wrappers pass their six arguments on. Static programs make the hook do the most."""
    wrapper = """long NAME(long a, long b, long c, long d, long e, long f) {
        if (!ready) __builtin_trap();
        return ((long (*)(long, ...))dlsym((void *)-1, "NAME"))(a, b, c, d, e, f); }"""
    source = "void *dlsym(void *, const char *); static int ready;\n"
    source += "__attribute__((constructor)) static void begin(void) { ready = 1; }\n"
    source += "\n".join(wrapper.replace("NAME", name) for name in WRAPPED.split())
    library = pair.folder / "strict.so"
    compile_it = ["cc", "-w", "-shared", "-fPIC", "-xc", "-", "-ldl", "-o", library]
    subprocess.run(compile_it, input=source, text=True, check=True)
    script = f"""export LD_PRELOAD={library}
    /bin/echo stays; ./heavy say moves; sh -c './heavy; exec /bin/echo after'
    ./heavy-static run /bin/echo below"""
    job = run(pair, script, stays=("heavy-static",))
    assert job.output == "stays\nmoves\nafter\nbelow\n"


def test_signal_from_outside_that_may_be_meant_for_the_children_too_is_explained(pair):
    script = """ln -s /usr/bin/perl heavy.pl
    ./heavy.pl -e '$child = fork or sleep 100, exit; $SIG{USR1} = sub { kill TERM => $child };
        mkdir "ready"; wait; print "ended\\n"' & echo $! > new; mv new ghost; wait"""
    job = Job(pair, script)
    eventually(lambda: {"ready", "ghost"} <= set(os.listdir(job.directory)))
    os.kill(int((job.directory / "ghost").read_text()), signal.SIGUSR1)
    explanation, last = sorted(job.finish().splitlines())
    assert "came from outside the job, and reaches this program but not its children" in explanation
    assert last == "ended"
