"""In every dialect, text is taken as it was typed, or the message names the cause."""

import pytest

from spooler.api import Client
from tests.cluster import Cluster

PREFIXES = {"gridengine": "#$", "pbs": "#PBS"}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("typed"), nodes=1) as cluster:
        for dialect in PREFIXES:
            cluster.bpspool("link", cluster.folder / dialect, "--dialect", dialect, check=True)
        yield cluster


@pytest.fixture(params=PREFIXES)
def qsub(request, cluster, tmp_path):
    """Submits a script, in which @ stands for the dialect's prefix."""

    def run(text, *options, name="job.sh", encoding="utf-8"):
        script = text.replace("@", PREFIXES[request.param])
        (tmp_path / name).write_bytes(script.encode(encoding, "surrogateescape"))
        return cluster.run(cluster.folder / request.param / "qsub", *options, name, cwd=tmp_path)

    return run


def finish(cluster):
    Client(cluster.home).wait(cluster.ask("jobs", "--all")[-1]["id"], timeout=60)


@pytest.mark.parametrize("typed", ["Ann\u2019s\u20132020", '"\u201ca\xa0b\u201d, c"', '"it\'s"'])
def test_a_directives_path_and_the_scripts_bytes_arrive_unchanged(cluster, qsub, tmp_path, typed):
    done = qsub(
        f"#!/bin/sh\n@ -o {tmp_path}/{typed} # Ann's \u201cown\u201d\necho '\udce9\r\u2019'\n"
    )
    assert done.returncode == 0, done.stderr
    finish(cluster)
    assert (tmp_path / typed.strip('"')).read_bytes() == b"\xe9\r\xe2\x80\x99\n"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (" -N \u201ca\u201d", "curly quote"),
        (" \u2013N a", "typeset dash"),
        (" -N\xa0a", "no-break space"),
        ("\xa0-N a", "no-break space"),
        (" -o Ann's/out", "quote is never closed"),
    ],
)
def test_an_ambiguous_directive_is_refused_with_its_line(qsub, options, cause):
    done = qsub(f"#!/bin/sh\n@{options}\ntrue\n")
    assert done.returncode and "job.sh:2" in done.stderr and cause in done.stderr


def test_a_pasted_dash_on_the_command_line_is_named(qsub):
    done = qsub("true\n", "\u2013N", "a")
    assert done.returncode and "typeset dash" in done.stderr


def test_a_script_in_utf_16_is_refused(qsub):
    done = qsub("#!/bin/sh\ntrue\n", encoding="utf-16")
    assert done.returncode and "save it as UTF-8" in done.stderr


@pytest.mark.parametrize(("name", "cure"), [("a.py", "python3 a.py"), ("a.R", "Rscript a.R")])
def test_a_script_in_another_language_needs_an_interpreter(qsub, name, cure):
    done = qsub("print(1)\n", name=name)
    assert done.returncode and cure in done.stderr
    assert qsub("print(1)\n", "-S", "/bin/true", name=name).returncode == 0


def test_a_program_in_another_language_needs_one_too(cluster, tmp_path):
    (tmp_path / "a.py").write_text("print(1)\n")
    for argv in (
        ["qsub", "-b", "y", "./a.py"],
        [cluster.folder / "pbs/qsub", "--", "./a.py"],
        ["condor_submit", "executable=a.py", "-queue", "1"],
    ):
        done = cluster.run(*argv, cwd=tmp_path)
        assert done.returncode and "no #! line" in done.stderr


def test_an_indented_grid_engine_directive_gets_a_hint(cluster):
    done = cluster.run("qsub", "-verify", input="#!/bin/sh\n  #$ -N other\ntrue\n")
    assert "STDIN:2: an indented directive is ignored" in done.stderr
    assert "other" not in done.stdout


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("request_memory\xa0= 2 GB", 1, "no-break space"),
        ("environment = \u201cA=1 B=2\u201d", 1, "curly quote"),
        ("requirements = Machine == \u201cn\u201d", 1, "curly quote"),
        ("arguments = \u2013n 5", 0, "typeset dash"),
    ],
)
def test_a_look_alike_in_a_submit_file_is_named(cluster, line, status, cause):
    done = cluster.run("condor_submit", input=f"executable = /bin/true\n{line}\nqueue\n")
    assert done.returncode == status and ":2: " in done.stderr and cause in done.stderr


@pytest.mark.parametrize("argv", [["condor_submit"], ["qsub"], ["qsub", "-@"], ["qconf", "-Ap"]])
def test_a_refusal_for_size_states_the_limit(cluster, tmp_path, argv):
    with (tmp_path / "big").open("wb") as file:
        file.truncate(17 << 20)
    done = cluster.run(*argv, tmp_path / "big")
    assert done.returncode and "16 MB" in done.stderr


def test_no_listing_passes_on_a_users_control_characters(cluster, tmp_path):
    odd = "a\x1b[2J\x07\x9bb"
    (folder := tmp_path / odd).mkdir()
    pbs = cluster.folder / "pbs"
    common = ("-N", odd, "-A", odd, "-o", odd, "-v", f"A={odd}")
    definitions = (
        f"{name}={odd}" for name in ("arguments", "batch_name", "output", "environment=A")
    )
    for held in ([], ["-h"]):
        cluster.run("qsub", *common, *held, "-cwd", "-b", "y", odd, odd, cwd=folder, check=True)
        cluster.run(pbs / "qsub", *common, *held, "--", "false", odd, cwd=folder, check=True)
    submit = ("executable=/bin/true", "hold=true", f'+Odd="{odd}"', *definitions, "-queue", "1")
    cluster.run("condor_submit", *submit, cwd=folder, check=True)
    cluster.bpspool("run", "sh", "-c", "sort /dev/null; exit 1", odd, cwd=folder)
    ids = [job["id"] for job in cluster.ask("jobs", "--all")[-6:]]
    commands = [
        *(["qstat", *more] for more in (["-r", "-ext"], ["-xml", "-r"], ["-j", "*"], ["-j", odd])),
        *([pbs / "qstat", "-x", *more] for more in (["-f"], ["-s"], ["-f", "-F", "json"], [odd])),
        *(["condor_q", "-all", *more] for more in ([], ["-l"], ["-nobatch"], ["-hold"], [odd])),
        ["condor_q", "-af", "Odd", "Args", "Iwd", "Out"],
        ["condor_q", "-better-analyze"],
        *([name, odd] for name in ("qdel", "qhold", "qresub", "qselect", "condor_rm", "bpstat")),
        ["qalter", "-N", odd, "-o", odd, ids[2]],
        ["qconf", "-sq", odd],
        ["qacct", "-j"],
        ["qhost", "-j"],
        ["condor_history", "-l"],
        ["bpspool", "jobs", "--all"],
        ["bpspool", "trace", ids[-1]],
        *(["bpspool", "why", job] for job in ids[:2]),
    ]
    for argv in commands:
        done = cluster.run(*argv)
        assert not set(done.stdout + done.stderr) & set("\x1b\x07\x9b"), argv


def test_the_daemons_locale_changes_no_text(tmp_path):
    cluster = Cluster(tmp_path, nodes=1, settings="# caf\xe9")
    cluster.environment |= {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    (tmp_path / "rules").write_text("stay /caf\xe9/*")
    lines = "executable = /bin/echo", "arguments = caf\xe9", "output = \xe9.out", "queue"
    with cluster:
        given = {"input": "\n".join(lines), "env": {"BPSPOOL_RULES": "rules"}}
        cluster.run("condor_submit", **given, check=True)
        finish(cluster)
    assert (tmp_path / "\xe9.out").read_text() == "caf\xe9\n"
