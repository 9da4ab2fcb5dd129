"""What the hook writes in the trace, and that writing it never harms the script."""

import os

from nodeagent.protocol.trace import MAX_BYTES, read_trace


def test_program_that_stays_has_its_reason_status_and_usage(job):
    job.run("awk 'BEGIN { s = \"x\"; while (n++ < 25) s = s s; exit 3 }'; :")
    shell, awk = job.programs()
    assert (awk.host, awk.moved, awk.status, awk.parent) == ("master", False, 3, shell.pid)
    assert awk.reason.startswith("stay rule (default.rules:")
    assert awk.peak_memory > 32 << 20
    assert awk.cpu_seconds > 0


def test_killed_ghost_has_its_signal(job):
    job.run("perl -e 'kill KILL => $$'; :")
    [perl] = job.programs("perl")
    assert (perl.moved, perl.signal, perl.status, perl.cpu_seconds) == (True, 9, 137, None)


def test_spawned_program_has_its_status(job):
    job.run("./probe posix_spawnp false", "stay probe")
    assert job.programs("false")[0].status == 1


def test_arguments_keep_their_odd_bytes(job):
    job.run(r"""/bin/true '' $'a\tb\nc' '\+' '\n' é $'\xff'""")
    [program] = job.programs("/bin/true")
    assert program.argv[1:] == ["", "a\tb\nc", "\\+", "\\n", "é", "\\xff"]
    assert not program.argv_cut


def test_path_search_leaves_one_record(job):
    job.run("PATH=/a:/b:$PATH env true; :")
    assert [(each.argv[0], each.replaced) for each in job.programs()[1:]] == [
        ("env", True),
        ("true", False),
    ]


def test_full_trace_grows_no_more_and_says_so(job):
    os.truncate(job.trace, MAX_BYTES)
    assert job.run("./probe") == "moved\n"
    assert job.trace.stat().st_size == MAX_BYTES
    assert read_trace(job.trace, "master").cut


def test_file_size_limit_does_not_kill_the_script(job):
    assert job.run("ulimit -f 0; ./probe; echo $?") == "moved\n0\n"


def test_script_runs_without_a_trace_file(job):
    job.trace.unlink()
    assert job.run("./probe") == "moved\n"
    assert not job.trace.exists()
