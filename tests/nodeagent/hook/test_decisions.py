"""Which programs stay, and which move."""

import shutil

import pytest

from nodeagent.protocol.attempt import Hooking

PERL = 'print $ENV{MOVED} ? "moved\\n" : "stayed\\n"'


def test_small_tools_stay_and_heavy_ones_move(job):
    job.run("seq 3 | awk 1 | sort | gzip | zcat | sed 1q | cat; hostname; ps $$")
    moved = sorted(program.argv[0] for program in job.programs() if program.moved)
    assert moved == ["gzip", "gzip", "sort"]


@pytest.mark.parametrize("name", ["test", "split", "parallel", "bin/join"])
def test_users_program_with_a_system_tools_name_moves(job, name):
    job.write(name, (job.directory / "probe").read_bytes())
    assert job.run(f"./{name}") == "moved\n"


@pytest.mark.parametrize(
    ("rules", "place"),
    [
        ("stay probe", "stayed"),
        ("stay alias", "stayed"),
        ("stay ./probe", "stayed"),
        ("stay ~/p*", "stayed"),
        ("stay work/pr?be", "stayed"),
        ("stay {other,probe}", "stayed"),
        ("stay prob", "moved"),
        ("stay ork/probe", "moved"),
        ("stay system:probe", "moved"),
        ("stay probe\nmove pro*", "moved"),
    ],
)
def test_last_rule_that_matches_decides(job, rules, place):
    assert job.run("ln -s probe alias; ./alias", rules) == f"{place}\n"


def test_users_rule_beats_the_shipped_list(job):
    assert job.run("awk 'BEGIN { print ENVIRON[\"MOVED\"] }'", "move awk") == "yes\n"
    assert job.programs("awk")[0].reason == "move rule (mine:1)"


@pytest.mark.parametrize("line", ["/usr/bin/{}", " /usr/bin/env {} ", "/usr/bin/env -S A=1 {} --"])
def test_script_is_judged_by_its_interpreter_unless_it_has_a_rule(job, line):
    job.write("heavy", f"#!{line.format('perl')}\n{PERL}")
    job.write("light", f"#!{line.format('bash')}\necho ${{MOVED-stayed}}; ./probe")
    assert job.run("./heavy; ./light") == "moved\nstayed\nmoved\n"
    assert [program.argv[0] for program in job.programs()][1:] == ["./heavy", "./light", "./probe"]
    assert job.run("./heavy; ./light", "stay heavy\nmove light") == "stayed\nyes\nmoved\n"


def test_setuid_program_stays(job):
    assert job.run("chmod u+s probe; ./probe", "move probe") == "stayed\n"
    assert "setuid" in job.programs("./probe")[0].reason


def test_mpi_rank_stays_with_its_launcher(job):
    assert job.run("PMI_RANK=0 ./probe") == "stayed\n"


def test_watching_moves_nothing(job):
    assert job.run("./probe", hooking=Hooking.WATCH) == "stayed\n"
    assert "placement" in job.programs("./probe")[0].reason


def test_program_that_the_ghost_refuses_stays_with_the_hook(job):
    script = "REFUSE='no such file there' ./probe system 'unset REFUSE; ./probe'"
    assert job.run(script) == "moved\nstatus 0\n"
    refused = job.programs("./probe")[0]
    assert (refused.moved, refused.host, refused.reason) == (False, "master", "no such file there")


def test_program_stays_if_the_ghost_is_missing(job):
    (job.agent / "bin/ghost").unlink()
    assert job.run("./probe") == "stayed\n"


def test_script_goes_on_when_the_agents_directory_is_gone(job):
    assert job.run("rm -r ../agent; sh -c ./probe") == "stayed\n"


def test_agents_directory_may_have_a_space_and_a_colon(job):
    job.agent = shutil.move(job.agent, job.agent.with_name("my agent:1"))
    assert job.run("sh -c ./probe") == "moved\n"


@pytest.mark.parametrize(
    "options",
    [
        "./probe ::: a",
        "--pipe ./probe <lines",
        "--pipe-part -a lines ./probe",
        "--pipe --cat ./probe <lines",
        "--pipe --fifo 'cat {} >/dev/null; ./probe' <lines",
        "--env HOME ./probe ::: a",
        "--nice 1 --memfree 1k ./probe ::: a",
        "--compress --compress-program cat --decompress-program cat ./probe ::: a",
    ],
)
def test_gnu_parallels_own_perl_stays(job, options):
    job.write("lines", "a\n")
    assert job.run(f"parallel --will-cite -j1 {options}") == "moved\n"
    assert [program.argv[0] for program in job.programs() if program.moved] == ["./probe"]


def test_users_perl_moves_even_under_gnu_parallel(job):
    assert job.run(f"parallel --will-cite -q perl -e '{PERL}' ::: a") == "moved\n"


def test_gnu_parallels_search_for_a_shell_stays(job):
    """It lists all processes, through Perl, when none of its ancestors is a shell."""
    assert job.run("setsid --fork parallel --will-cite ./probe ::: a | cat") == "moved\n"
    assert [program.argv[0] for program in job.programs() if program.moved] == ["./probe"]
