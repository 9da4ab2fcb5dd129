"""A site's host groups, resources, quotas, caps and shells: from qconf or a file to a job."""

import pytest

from tests.cluster import Cluster, eventually

ROWS = "exclusive excl BOOL EXCL YES YES 0 1000\nscratch scr MEMORY <= YES YES 0 0\n"
QUOTA = """{
   name         cap
   description  "Two each"
   enabled      TRUE
   limit        name first users {*} queues all.q to slots=2
   limit        users !root hosts {@allhosts} to slots=$num_proc*2,h_vmem=4G
}
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("site"), nodes=2, slots=4) as running:
        yield running


@pytest.fixture
def qconf(site):
    def run(*options, file=None, check=True):
        (site.folder / "file").write_text(file or "")
        return site.run("qconf", *options, *["file"] * (file is not None), check=check)

    yield run
    site.run("qdel", "-u", "*")
    eventually(lambda: not site.run("qstat").stdout)


def submit(site, *options):
    words = ("qsub", "-terse", "-j", "y", "-o", "/dev/null", *options, "-b", "y", "sleep", "600")
    return site.run(*words, check=True).stdout.strip().partition(".")[0]


def running(site):
    return sorted(line.split()[7] for line in site.run("qstat", "-s", "r").stdout.splitlines()[2:])


def test_host_group_takes_jobs_and_stays_while_it_is_used(site, qconf):
    qconf("-Ahgrp", file="group_name @big\nhostlist node2\n")
    qconf("-Ahgrp", file="group_name @top\nhostlist @big\n")
    submit(site, "-q", "all.q@@top")
    assert running(site) == ["all.q@node2"]
    assert site.run("qselect", "-q", "*@@big").stdout == "all.q@node2\n"
    assert qconf("-shgrp_tree", "@top").stdout == "@top\n   @big\n      node2\n"
    assert "cycle" in qconf("-aattr", "hostgroup", "hostlist", "@top", "@big", check=False).stderr
    assert "still reference" in qconf("-dhgrp", "@big", check=False).stderr
    qconf("-dhgrp", "@top,@big")
    assert "unknown queue" in site.run("qsub", "-q", "all.q@@big", "-b", "y", "true").stderr


def test_hosts_resources_bind_jobs_and_are_shown(site, qconf):
    table = qconf("-sc").stdout
    assert "has not been changed" in qconf("-Mc", file=table).stderr
    qconf("-Mc", file=table + ROWS)
    qconf("-mattr", "exechost", "complex_values", "scratch=10G", "node1")
    qconf("-mattr", "exechost", "complex_values", "exclusive=true", "node2")
    submit(site, "-l", "scr=4G", "-t", "1-3")
    submit(site, "-l", "excl=true", "-t", "1-2")
    assert running(site) == ["all.q@node1", "all.q@node1", "all.q@node2"]
    for command in ("qstat", "qhost"):
        shown = site.run(command, "-F", "scr,excl").stdout
        assert "hc:scratch=2.000G" in shown
        assert "hc:exclusive=0.000000" in shown
    assert "still referenced" in qconf("-Mc", file=table, check=False).stderr
    qconf("-Me", file=qconf("-se", "node1").stdout.replace("10G", "12G"))
    assert running(site).count("all.q@node1") == 3
    qconf("-de", "node1,node2", "-Mc", file=table)


def test_quota_binds_all_dialects_and_the_local_universe_across_a_restart(site, qconf):
    qconf("-Arqs", file=QUOTA)
    site.kill()
    site.up()
    site.await_nodes()
    assert qconf("-srqs").stdout == QUOTA
    first = int(submit(site))
    local = "universe = local\nexecutable = /bin/sleep\narguments = 600\nqueue 3\n"
    site.run("condor_submit", "-", input=local, check=True)
    eventually(lambda: site.status()["spooler"]["running"] == 2)
    assert "the quota cap/first" in site.run("qstat", "-j", submit(site)).stdout
    assert site.run("qquota").stdout.splitlines()[2].split()[:2] == ["cap/first", "slots=2/2"]
    assert "the quota cap/first" in site.bpspool("why", first + 1).stdout
    qconf("-mattr", "resource_quota", "limit", "slots=3", "cap/first")
    assert site.status()["spooler"]["running"] == 3
    qconf("-drqs", "cap")


@pytest.mark.parametrize(
    ("option", "text", "cause"),
    [
        ("-Arqs", "{\nname a\nlimit users * slots=2\n}", "file:3:"),
        ("-Arqs", "{\nname a\nlimit to slots=2\n", "never closed"),
        ("-Arqs", "{\nname a\nlimit to nosuch=2\n}", "not a complex attribute"),
        ("-Arqs", "{\nname a\nlimit users @none to slots=2\n}", "does not exist"),
        ("-Arqs", "{\nname a\nlimit to slots=$num_proc\n}", "add hosts {*}"),
        ("-Mrqs", "", "No resource quota set found"),
        ("-Mc", "", "has no row"),
        ("-Mc", "a b INT <= YES MAYBE 0 0", "file:1:"),
        ("-Ahgrp", "group_name big", "write @big"),
        ("-Me", "hostname node1\ncomplex_values slots=many", "wrong kind"),
    ],
)
def test_bad_definition_is_refused(site, option, text, cause):
    answer = site.run("qconf", option, "file", check=False, cwd=write(site, text))
    assert (answer.returncode, cause in answer.stderr) == (1, True), answer.stderr


def write(site, text):
    (site.folder / "file").write_text(text)
    return site.folder


def test_qconf_says_what_it_overrides_and_a_later_change_to_the_file_takes_effect(site, qconf):
    def limits():
        rows = dict(line.split(None, 1) for line in qconf("-sq", "own.q").stdout.splitlines())
        return rows["h_rt"], rows["seq_no"], rows["slots"]

    table = '[queues."own.q"]\nrun_time = {}\norder = {}\n'
    site.reconfigure(table.format(60, 1))
    said = qconf("-mattr", "queue", "h_rt", "90", "own.q").stderr
    assert f'overrides "00:01:00" in {site.home}/bpspool.toml' in said
    qconf("-mattr", "queue", "slots", "1", "own.q")
    site.configure(table.format(60, 2))
    assert '"h_rt 90" for own.q' in site.bpspool("reload").stderr
    assert limits() == ("90", "2", "1")
    site.configure(table.format(120, 2))
    site.kill()
    site.up()
    assert limits() == ("00:02:00", "2", "1")
    site.reconfigure("")
    qconf("-dq", "own.q")


def test_caps_refuse_in_every_dialect_and_defaults_apply(site, qconf):
    (site.home / "sge_request").write_text("-N usual\n")
    site.reconfigure('[requests]\ndefault.run_time = 1\nmax = { memory = "1G", slots = 2 }\n')
    for dialect in ("pbs", "slurm"):
        site.bpspool("link", site.folder / dialect, "--dialect", dialect, check=True)
    refused = [
        site.run("qsub", "-l", "h_vmem=2G", "-b", "y", "true"),
        site.run("qalter", "-pe", "smp", "3", submit(site, "-h")),
        site.run(site.folder / "pbs/qsub", "-l", "ncpus=3", input="true"),
        site.run("condor_submit", "-", input="executable=/bin/true\nrequest_memory=2G\nqueue"),
        site.bpspool("run", "--slots", "3", "true"),
        site.bpspool("run", "--mem", "2G", "true"),
        site.run(site.folder / "slurm/sbatch", "--mem", "2G", "--wrap", "true"),
    ]
    for answer in refused:
        assert answer.returncode
        assert "this site allows" in answer.stdout + answer.stderr
    answer = site.run("qsub", "-sync", "y", "-j", "y", "-o", "/dev/null", "-b", "y", "sleep 600")
    assert (answer.returncode != 0, '"usual"' in answer.stdout) == (True, True)
    (site.home / "sge_request").unlink()
    site.reconfigure("")


@pytest.mark.parametrize(
    ("mode", "first_line", "options", "logs_in"),
    [
        ("unix_behavior", "#!/bin/bash", (), False),
        ("unix_behavior", "#!/bin/bash -l", ("-S", "/bin/bash"), True),
        ("posix_compliant", "#!/bin/false", (), True),
        ("script_from_stdin", "", (), True),
        ("unix_behavior", "", ("-b", "y", "."), True),
    ],
)
def test_queues_shell_starts_a_job_by_its_mode(site, tmp_path, mode, first_line, options, logs_in):
    site.reconfigure(f'[queues."all.q"]\nshell = "/bin/bash"\nshell_start_mode = "{mode}"\n')
    (tmp_path / ".bash_profile").write_text('module() { echo "loaded $1"; }\n')
    (tmp_path / "job").write_text(f'{first_line}\nmodule "$1" 2>/dev/null || echo none\n')
    words = ("qsub", "-sync", "y", "-cwd", "-j", "y", "-o", "out", "-v", f"HOME={tmp_path}")
    site.run(*words, "-N", "a", *options, "./job", "gcc", cwd=tmp_path, check=True)
    assert (tmp_path / "out").read_text().splitlines()[-1] == ("loaded gcc" if logs_in else "none")


@pytest.mark.parametrize(
    ("shell", "profile", "line"),
    [("/bin/bash", ".bash_profile", "export A=b PATH=/bin"), ("/bin/tcsh", ".login", "setenv A b")],
)
def test_pbs_job_gets_what_a_profile_exports_and_keeps_its_commands(
    site, tmp_path, shell, profile, line
):
    site.bpspool("link", tmp_path, "--dialect", "pbs", check=True)
    (tmp_path / profile).write_text(f"{line}\n")
    (tmp_path / "job").write_text('echo "$A $1 `which pbsdsh`"\n')
    words = ("./qsub", "-W", "block=true", "-j", "oe", "-o", "out", "-v", f"HOME={tmp_path}")
    site.run(*words, "-S", shell, "-F", "'x  y!'", "job", cwd=tmp_path, check=True)
    said = (tmp_path / "out").read_text().splitlines()[-1]
    assert said.startswith("b x  y! /")
    assert said.endswith("/commands/pbs/pbsdsh")
