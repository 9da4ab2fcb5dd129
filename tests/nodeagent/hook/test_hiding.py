"""A script sees its own environment, and the job's slots as its CPUs."""

import shutil
import subprocess

import pytest


@pytest.mark.parametrize(
    "variables",
    [
        {},
        {"LD_PRELOAD": ""},
        {"LD_PRELOAD": "libm.so.6 libc.so.6", "ASAN_OPTIONS": "detect_leaks=0"},
        {"ASAN_OPTIONS": "verify_asan_link_order=0"},
    ],
)
def test_environment_is_the_users_own(job, variables):
    script = "env; sh -c 'env -i A=1 env'; cp /usr/bin/env show; ./show | grep -v ^MOVED="
    assert job.run(script, **variables) == job.run_bare(script, **variables)


def test_hook_survives_a_scripts_own_preload(job):
    script = "export LD_PRELOAD=libm.so.6; sh -c './probe; grep -qs libm /proc/$$/maps && echo m'"
    assert job.run(script) == "moved\nm\n"


def test_hook_leaves_no_descriptor_open(job):
    script = "/bin/true; ls /proc/$$/fd; ls /proc/self/fd"
    assert job.run(script) == job.run_bare(script)


def test_ldd_does_not_list_the_hook(job):
    script = "ldd ./probe | sed 's/(0x.*//'; LD_TRACE_LOADED_OBJECTS=1 ./probe | wc -l"
    assert job.run(script) == job.run_bare(script)


def test_asan_program_runs(job):
    source = '#include <stdio.h>\nconst char *__asan_default_options() { return "detect_leaks=0"; }'
    source += '\nint main() { puts("ran"); }'
    compiler = ["cc", "-fsanitize=address", "-xc", "-", "-o", job.directory / "checked"]
    subprocess.run(compiler, input=source, text=True, check=True)
    script = "./checked; ./probe-static execv ./checked"
    assert job.run(script, "stay *") == "ran\nran\n"
    assert job.run(script, "stay probe-static") == "ran\nran\n"


@pytest.mark.parametrize("command", ["./bpspool", "../agent/bin/show", "./qsub-link"])
def test_own_commands_stay_whatever_the_rules_and_lose_the_hook(job, command):
    job.write("bpspool", "#!/bin/sh\ncat /proc/$$/environ; ./probe\n")
    (job.directory / "spooler/native").mkdir(parents=True)
    job.write("spooler/native/bin/client", (job.directory / "bpspool").read_text())
    (job.directory / "qsub-link").symlink_to("spooler/native/bin/client")
    shutil.copy(job.directory / "bpspool", job.agent / "bin/show")
    output = job.run(command, "move *\nstay bash")
    assert output.endswith("stayed\n")
    assert "BPSPOOL_HOOK" not in output and "LD_PRELOAD" not in output


def test_cpu_counts_are_the_jobs_slots(job):
    script = "nproc; nproc --ignore 1; getconf _NPROCESSORS_ONLN; echo ${OMP_NUM_THREADS-unset}"
    assert job.run(script).split() == ["13", "12", "13", "unset"]


def test_nproc_obeys_the_users_own_thread_count(job):
    assert job.run("nproc", OMP_NUM_THREADS="5") == "5\n"


def test_gnu_parallel_counts_the_jobs_slots_and_tells_no_child(job):
    script = "parallel --number-of-threads; parallel --will-cite printenv ::: PARALLEL_CPUINFO"
    assert job.run(script) == "13\n"


HANDOVER = """#include <pthread.h>
#include <unistd.h>
int ends[2], value;
void *give(void *unused) { value = 7; write(ends[1], "", 1); return 0; }
int main(int argc, char **argv) {
    pthread_t thread;
    pipe(ends); pthread_create(&thread, 0, give, 0);
    if (argc == 1) read(ends[0], &(char){0}, 1); else value = 7;
    int seen = value;
    return pthread_join(thread, 0) + seen;
}"""


def test_thread_sanitizer_finds_a_race_and_no_other(job):
    compiler = ["cc", "-fsanitize=thread", "-xc", "-", "-o", job.directory / "checked"]
    subprocess.run(compiler, input=HANDOVER, text=True, check=True)
    script = "setarch -R ./checked; echo $?; setarch -R ./checked race 2> /dev/null; echo $?"
    assert job.run(script, "stay *") == "7\n66\n"
