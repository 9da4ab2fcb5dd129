"""Pipes and open files that several processes use: the result is a laptop's, or the job fails."""

import signal

import pytest

from tests.cluster import eventually
from tests.nodeagent.moving.jobs import Job, run

PERL = "ln -s /usr/bin/perl heavy.pl; . $CASES/waits\n"
# Each of four programs writes `count` records of `size` bytes, with a line end and a NUL within.
RECORDS = """records() {{
    for tag in 1 2 3 4; do
        ./heavy.pl -e 'open F, ">&=$ARGV[1]";
            syswrite F, "$ARGV[0]\\n\\0" . $ARGV[0] x ({size} - 3) for 1..{count}' $tag ${{to-1}} &
    done
    wait
}}
"""
APPENDED = "exec 3>> log 4< log; rm log; records >&3; cat <&4 > out"
BY_CHILDREN = "export -f records; " + APPENDED.replace("records", "./heavy run bash -c records")
BOTH_WAYS = """mkfifo both; exec 5<> both; rm both; head -c 12000000 <&5 > out & reader=$!
(to=5 records); wait $reader"""
OUTPUTS = {
    "pipe": ("records | cat > out", 1000, 3000),
    "pipe, in records that fill its pages": ("records | cat > out", 1024, 3000),
    "pipe to a moved reader": ("records | ./heavy cat > out", 700, 2000),
    "appended file": (APPENDED, 1000, 3000),
    "appended file, in records longer than a pipe": (APPENDED, 300_000, 40),
    "appended file, in whole pages": (APPENDED, 20_480, 300),
    "appended file, from the children of one program": (BY_CHILDREN, 100_000, 60),
    "named pipe that is open both ways": (BOTH_WAYS, 1000, 3000),
    "shared offset": ("records > out", 50_000, 60),
}


@pytest.mark.parametrize(("script", "size", "count"), OUTPUTS.values(), ids=OUTPUTS)
def test_records_of_several_writers_stay_whole(pair, script, size, count):
    job = run(pair, PERL + RECORDS.format(size=size, count=count) + script)
    written = (job.directory / "out").read_bytes()
    found = [written[at : at + size] for at in range(0, len(written), size)]
    whole = [tag + b"\n\0" + tag * (size - 3) for tag in (b"1", b"2", b"3", b"4")]
    assert [found.count(record) for record in whole] == [count] * 4
    assert len(found) == 4 * count
    assert all(program.moved for program in job.programs)


def test_lines_of_several_buffered_writers_stay_whole_in_an_appended_file(pair):
    script = """exec 3>> log 4< log; rm log
    for tag in 1 2 3; do ./heavy.pl -e 'print $ARGV[0] x 99, "\\n" for 1..30000' $tag >&3 & done
    wait; sort <&4 | uniq -c | cut -c1-10"""
    assert run(pair, PERL + script).output.split() == ["30000", "11", "30000", "22", "30000", "33"]


def test_reader_of_fixed_records_gets_no_short_read(pair):
    script = """./heavy.pl -e 'syswrite STDOUT, "x" x 1000 for 1..5000' |
        ./heavy.pl -e '$seen{$n}++ while $n = sysread STDIN, $_, 1000; print "@{[%seen]}"'"""
    assert run(pair, PERL + script).output == "1000 5000"


def test_workers_that_are_handed_one_open_file_do_each_task_once(pair):
    script = """seq -w 30 > tasks; exec 3< tasks
    for i in 1 2 3; do
        ./heavy.pl -e 'open my $f, ">", "ready.$ARGV[0]"; select undef, undef, undef, 0.01
            until -e "go"; print while sysread STDIN, $_, 3' $i <&3 > done.$i &
    done
    for i in 1 2 3; do eventually test -e ready.$i; done
    touch go; wait; sort done.* | cmp - tasks && echo once"""
    job = run(pair, PERL + script)
    assert (job.output, job.status) == ("once\n", 0)
    assert all("shares the offset" in program.reason for program in job.programs)


def test_programs_that_only_inherit_a_loops_file_move(pair):
    job = run(pair, "seq 4 > list; while read -u 3 n; do ./heavy say $n & done 3< list; wait")
    assert (sorted(job.output.split()), job.status) == (["1", "2", "3", "4"], 0)
    assert all(program.moved for program in job.programs)


def test_job_fails_if_two_programs_read_the_same_bytes_of_one_open_file(pair):
    script = """seq 9 > tasks; exec 3< tasks
    for i in 1 2; do ./heavy append ready.$i x await go line 3 & done
    for i in 1 2; do eventually test -e ready.$i; done
    touch go; wait"""
    job = run(pair, PERL + script)
    assert job.status != 0
    assert f"3 ({job.directory}/tasks) has an offset that another process moved" in job.output
    assert "--stay heavy" in pair.bpspool("why", job.id).stdout


def test_script_goes_on_where_a_running_program_says_that_it_stopped(pair):
    script = """seq 9 > tasks; exec 3< tasks
    ./heavy line 3 await go | { read -r a; read -r b <&3; echo $a $b; touch go; }"""
    job = run(pair, script)
    assert (job.output, job.status) == ("1 2\n", 0)


def test_job_fails_if_the_shell_read_what_a_program_read_of_a_pipe(pair):
    """The node's agent is stopped, so that the input cannot be withdrawn in time."""
    script = """seq 6 | {
        ./heavy.pl -e 'vec(my $in, 0, 1) = 1; select $in, undef, undef, undef;
            syswrite STDOUT, "offered"; select undef, undef, undef, 0.01 until -e "shell";
            sysread STDIN, $_, 2; open my $f, ">", "taken"' <&0 &
        eventually test -e go; read -r first; touch shell; wait; }"""
    job = Job(pair, PERL + script, nodes=("node1",))
    job.shows("offered")
    pair.agents["node1"].send_signal(signal.SIGSTOP)
    try:
        job.go()
        eventually((job.directory / "taken").exists)
    finally:
        pair.agents["node1"].send_signal(signal.SIGCONT)
    assert "is a pipe that another process read at the same time" in job.finish()
    assert job.status != 0


FILL = """./heavy.pl -e 'sysseek STDOUT, $ARGV[0], 0; syswrite STDOUT, pack "N", $ARGV[1]'"""


@pytest.mark.parametrize("place", [4, 99_990])
def test_zeros_that_are_written_in_place_are_kept(pair, place):
    script = f"""exec 3> table 4< table; rm table
    {{ head -c 100000 /dev/zero | tr '\\0' x; {FILL} {place} 256; }} >&3; cat <&4 > out"""
    job = run(pair, PERL + script)
    expected = b"x" * place + b"\0\0\1\0" + b"x" * (100_000 - 4 - place)
    assert ((job.directory / "out").read_bytes(), job.status) == (expected, 0)


def test_job_fails_if_a_change_far_before_the_programs_output_cannot_be_carried(pair):
    script = f"exec 3> table; rm table; {{ head -c 9000000 /dev/zero; {FILL} 5000000 1; }} >&3"
    job = run(pair, PERL + script + "; true")
    assert job.status != 0
    assert "was rewritten far before the program's own output" in job.output


def test_job_fails_if_a_file_and_its_copy_both_change(pair):
    script = """seq 9 > table; exec 3<> table 4>> table; rm table
    ./heavy append ready x await go to 3 X 4>&- &
    eventually test -e ready; echo more >&4; touch go; wait"""
    job = run(pair, PERL + script)
    assert job.status != 0
    assert "another process changed while the program changed a copy" in job.output
