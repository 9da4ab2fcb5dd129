"""Every way of starting a program is seen, and fails as it does without the hook."""

import shutil
import sys

import pytest

SEARCHING = ["execvp", "execvpe", "execlp", "posix_spawnp", "vfork"]
DIRECT = ["execve", "execv", "execl", "execle", "fexecve", "execveat", "posix_spawn"]
STAY = "stay caller"


@pytest.fixture(autouse=True)
def caller(job):
    shutil.copy(job.directory / "probe", job.directory / "caller")


@pytest.mark.parametrize("call", DIRECT + SEARCHING)
def test_call_on_the_smallest_stack_moves_the_program(job, call):
    assert job.run(f"PATH=/none::/bin ./caller {call} probe", STAY) == "moved\n"
    [program] = job.programs("probe")
    assert (program.moved, program.host) == (True, "node1")
    assert program.path == str(job.directory / "probe")


@pytest.mark.parametrize("call", DIRECT + SEARCHING)
def test_program_that_stays_keeps_the_hook(job, call):
    (job.directory / "dash").symlink_to("/bin/sh")
    assert job.run(f"echo ./probe | ./caller {call} ./dash", STAY) == "moved\n"


@pytest.mark.parametrize("call", ["system", "popen"])
def test_shell_of_libc_call_has_the_hook_and_gives_its_status(job, call):
    assert job.run(f"./caller {call} './probe; exit 3'", STAY) == "moved\nstatus 3\n"


def test_second_popen_does_not_hold_the_first_pipe_open(job):
    assert job.run("./caller two-pipes tac", STAY) == "one\ntwo\n"


def test_system_shields_the_caller_from_the_keyboard_but_not_the_command(job):
    script = "env --default-signal=INT ./caller system 'kill -INT $PPID $$; echo survived'"
    assert job.run(script, STAY) == job.run_bare(script) == "status 0\n"


def test_spawn_judges_the_program_in_the_childs_directory(job):
    job.write("tool", "#!/bin/sh\necho wrong\n")
    job.write("sub/tool", (job.directory / "probe").read_bytes())
    assert job.run("./caller spawn-in-sub ./tool", STAY) == "moved\n"


def test_program_in_memory_stays(job):
    assert job.run("./caller memfd probe", STAY) == "stayed\n"


def test_vfork_leaks_nothing_into_the_parent(job):
    assert job.run("./caller vfork-often true", STAY) == "grew by 0 pages\n"


def test_every_failure_has_the_errno_that_it_has_without_the_hook(job):
    binary = (job.directory / "probe").read_bytes()
    files = {
        "plain": binary,
        "cut": binary[:40],
        "cut-later": binary[:200],
        "foreign": binary[:18] + b"\x2b\x00" + binary[20:],
        "no-linker": binary.replace(b"/ld-linux", b"/ld-nolnx", 1),
        "orphan": "#!/no/such/interpreter\n",
        "crlf": "#!/bin/sh\r\necho\r\n",
        "blank": "#!  \necho blank\n",
        "loop": "#!./loop\n",
        "bad-interpreter": "#!./plain\n",
        "env-orphan": "#!/usr/bin/env no-such-interpreter\n",
        "no-line": "echo by sh\n",
        "empty": "",
        "folder/file": "",
    }
    for name, content in files.items():
        job.write(name, content)
    names = " ".join([*files, "folder", "missing", "plain/below", "fifo", "x" * 300])
    job.run_bare("chmod -x plain; mkfifo fifo")
    script = f"""for name in {names}; do
        for call in execv execvp posix_spawn posix_spawnp execveat; do
            echo $name $call $(PATH=$PWD:/none ./caller $call $name 2>&1)
        done
        ./$name; echo $?
    done"""
    assert job.run(script, STAY) == job.run_bare(script)
    assert not [program for program in job.programs() if program.moved]
    assert not job.programs("cut")


def test_search_goes_past_a_file_that_is_not_executable(job):
    job.write("first/probe", "")
    assert job.run("chmod -x first/probe; env PATH=first:. probe") == "moved\n"


def test_script_without_an_interpreter_line_keeps_the_hook(job):
    job.write("plain", './probe; echo "$1"\n')
    assert job.run("env ./plain word") == "moved\nword\n"


def test_huge_argv_and_environment_pass(job):
    many = "$(seq -f V%g=1 3000)"
    script = f"env {many} sh -c 'echo $#; env | grep -c ^V; ./probe' $(seq 100000)"
    assert job.run(script) == "99999\n3000\nmoved\n"
    assert job.programs("sh")[0].argv_cut


def test_dynamic_program_started_by_a_static_one_moves(job):
    assert job.run("./probe-static execv ./probe", "stay probe-static") == "moved\n"
    assert len(job.programs("./probe")) == 1


def test_script_started_by_a_static_program_is_judged_as_a_script(job):
    job.write("tool", '#!/usr/bin/env perl\nprint $ENV{MOVED} // "no", " $0 @ARGV"')
    script = "./probe-static execv ./tool"
    assert job.run(script, "stay probe-static") == "yes ./tool "
    assert job.run(script, "stay probe-static\nstay tool") == "no ./tool "


@pytest.mark.parametrize(
    "script",
    [
        "sh -c ./probe",
        "zsh -fc './probe; :'",
        "tcsh -fc './probe; :'",
        "echo x | xargs ./probe",
        "find probe -exec ./probe {} +",
        "make -s -f <(printf 'a:\\n\\t./probe')",
        "awk 'BEGIN { system(\"./probe\") }'",
        "timeout 60 nice nohup flock probe stdbuf -oL ./probe",
        "env -i /bin/sh -c 'env -i ./probe'",
        "./probe-static",
    ],
)
def test_program_moves_from_under(job, script):
    assert job.run(script) == "moved\n"


def test_children_of_a_python_driver_that_stays_move(job):
    code = "import os, subprocess; subprocess.run('./probe'); os.system('./probe')"
    assert job.run(f'{sys.executable} -c "{code}"', "stay python*") == "moved\nmoved\n"
