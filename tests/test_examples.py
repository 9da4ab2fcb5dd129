"""The manual's indented examples, taken from the pages, do what the text around them says."""

import os
import pwd
import re
import textwrap
from pathlib import Path

import pytest

from nodeagent.protocol.attempt import Need
from nodeagent.protocol.rule_file import parse_rules
from spooler.api import Client
from tests.cluster import Cluster, eventually

ROOT = Path(__file__).parent.parent
USER = pwd.getpwuid(os.getuid()).pw_name


def example(page, start):
    """The block of a page that begins so, with the test's own user in root's place."""
    lines = r"(?:\1.*\n|\n(?=\1))*"
    found = re.search(rf"(?m)^( {{4,}}|(?<=```sh\n)){re.escape(start)}.*\n{lines}", read(page))
    assert found, f"{page} has no example that starts with {start}"
    return textwrap.dedent(found[0].partition("```")[0]).replace("root@", f"{USER}@")


def read(page):
    return (ROOT / page).read_text()


def program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text if text.startswith("#!") else f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("site"), nodes=0) as cluster:
        cluster.nodes = ["gpu1", "node1"]
        for name in cluster.nodes:
            cluster.start_agent(name)
        cluster.await_nodes()
        yield cluster


def shell(site, script, folder):
    return site.run("bash", "-e", "-c", script, cwd=folder, check=True).stdout


def test_the_admin_pages_queues(site, tmp_path):
    program(tmp_path / "reset-gpus", f"touch {tmp_path}/was-reset")
    queues = example("docs/how-to/admin.md", "[queues.short]")
    site.reconfigure(queues.replace("/usr/local/sbin", str(tmp_path)))
    assert re.search(r"h_rt +0?1:00:00", shell(site, "qconf -sq short", tmp_path))
    shell(site, "qsub -sync y -cwd -q gpu -o out -b y cat '$HYDRA_HOST_FILE'", tmp_path)
    assert (tmp_path / "out").read_text() == "gpu1:1\n"
    assert (tmp_path / "was-reset").exists()


def test_the_policy_tables_of_the_shipped_configuration(site, tmp_path):
    tables = read("conf/bpspool.toml").partition("## The tables below are examples.")[2]
    site.reconfigure(re.sub(r"(?m)^# ", "", tables))

    def cause(options):
        job = int(shell(site, f"qsub -terse {options} -cwd -b y true", tmp_path))
        said = site.bpspool("why", job).stdout
        site.bpspool("cancel", job)
        return said

    shell(site, "qsub -sync y -cwd -l matlab=4 -b y true", tmp_path)
    assert "matlab" in cause("-l matlab=5").partition("Cause:")[2]
    assert f"a pool that admits {USER}" in cause("-l Rack=2,Fast=true")
    assert "200" in cause("-pe mpi 201").partition("Cause:")[2]


def test_a_parallel_environment_from_nothing(site, tmp_path):
    page = "docs/how-to/parallel-environments.md"
    site.reconfigure("")
    script = example(page, "#!/bin/sh").replace("/scratch/", f"{tmp_path}/disk/")
    program(tmp_path / "scripts/scratch", script)
    definition = example(page, "pe_name ").replace("/etc/bpspool", str(tmp_path))
    (tmp_path / "scratch").write_text(definition)
    shell(site, example(page, "qconf -Ap scratch"), tmp_path)
    trial = "bpspool pe test scratch -- sh -c 'test -O $SCRATCH'"
    assert shell(site, trial, tmp_path).endswith("scratch works\n")
    assert not list((tmp_path / "disk").iterdir())


def test_a_prolog_that_takes_every_name(site, tmp_path):
    line = (
        example("docs/how-to/parallel-environments.md", "prolog root@")
        .removeprefix("prolog ")
        .strip()
    )
    program(tmp_path / "logger", f'echo "$2" > {tmp_path}/logged')
    site.reconfigure(
        f"[queues.logged]\nprolog = '''{line} '''".replace("logger", f"{tmp_path}/logger")
    )
    shell(site, "qsub -sync y -cwd -q logged -N 'a;$(b)' -b y true", tmp_path)
    assert (tmp_path / "logged").read_text() == "a;$(b)\n"


def test_grid_engines_array_and_its_dependent(cluster, tmp_path):
    program(tmp_path / "align.sh", "touch part.$SGE_TASK_ID")
    program(tmp_path / "merge.sh", "ls part.* | wc -l > merged")
    shell(
        cluster,
        example("docs/reference/gridengine.md", "qsub -cwd -N align").replace("4G", "4M"),
        tmp_path,
    )
    assert (tmp_path / "merged").read_text() == "10\n"


def test_htcondors_submit_file(cluster, tmp_path):
    text, _, commands = example("docs/reference/htcondor.md", "executable ").rpartition("\n\n")
    (tmp_path / "align.sub").write_text(text.replace("8 GB", "80 MB") + "\n")
    program(tmp_path / "align.sh", 'cp "$1" "$2"')
    shell(cluster, f"mkdir data out; touch data/{{a,b}}.fastq; {commands}", tmp_path)
    assert sorted(os.listdir(tmp_path / "out")) == ["0.txt", "1.txt", "a.bam", "b.bam"]


def test_a_rules_file(cluster, tmp_path):
    (tmp_path / "config/bpspool").mkdir(parents=True)
    (tmp_path / "config/bpspool/rules").write_text(
        example("docs/reference/migration.md", "stay ./monitor")
    )
    script = """export HOME=$PWD XDG_CONFIG_HOME=$PWD/config
    mkdir tools; for copy in monitor tools/a other; do cp /bin/true $copy; done
    bpspool run sh -c './monitor; tools/a; ./other; awk "BEGIN {}"; echo $BPSPOOL_JOB'"""
    trace = cluster.ask("trace", int(shell(cluster, script, tmp_path)))
    moved = [each["argv"][0] for each in trace["programs"] if each["moved"]]
    assert moved == ["./other", "awk"]


def test_qsub_asks_for_what_only_a_description_has(site, tmp_path):
    site.reconfigure("")
    shell(site, "bpspool node describe node1 Board=pi5", tmp_path)
    shell(site, "qsub -sync y -cwd -l Board=pi5 -o out -b y cat '$HYDRA_HOST_FILE'", tmp_path)
    assert (tmp_path / "out").read_text() == "node1:1\n"


def test_the_site_rules_page(site, tmp_path):
    page = "docs/reference/site-rules.md"
    for name in ("prepare", "tidy", "check-node"):
        program(tmp_path / name, f'echo "$@" > {tmp_path}/{name}.ran')
    caps = re.findall(r"(?s)```toml\n(.*?)```", read(page))[0].replace('"2G"', '"200M"')
    tables = example(page, '[queues."all.q"]') + example(page, "[nodes]")
    site.reconfigure(caps + tables.replace("/usr/local/sbin", str(tmp_path)))
    program(tmp_path / "job", "#!/bin/false\necho ${BASH_VERSION:+bash} > out")
    job = shell(site, "qsub -terse -sync y -cwd job", tmp_path).split()[0]
    assert (tmp_path / "out").read_text() == "bash\n"
    assert (tmp_path / "prepare.ran").read_text() == f"{job} {USER}\n"
    assert (tmp_path / "tidy.ran").read_text() == f"{job}\n"
    eventually((tmp_path / "check-node.ran").exists)
    assert "at most" in site.run("qsub", "-l", "h_rt=73:00:00", "-b", "y", "true").stderr
    site.reconfigure("")


def test_the_rules_of_the_pages_say_what_their_remarks_do():
    def rules(page, start):
        return parse_rules(example(page, start).encode(), page)

    retries = rules("docs/how-to/retrying.md", "retry train.py")
    assert [rule.retries for rule in retries] == [3, 10, 0]
    needs = rules("docs/reference/elastic.md", "need train.py")
    assert [rule.need for rule in needs] == [Need(8, 30 << 30, 1), Need(1, 6 << 30)]
    (advised,) = rules("docs/reference/migration.md", "# /usr/bin/mawk")
    assert (advised.pattern, advised.moves) == ("/usr/bin/mawk", True)


def test_the_classad_expression(site):
    site.reconfigure(
        '[policy.nodes."gpu1"]\nattributes = { Memory = 4096 }\n'
        '[policy.nodes."node1"]\nattributes = { Memory = 4095 }'
    )
    wanted = example("docs/reference/classad.md", "TARGET.Memory").strip()
    with Client(site.home).claim(wanted, timeout=30) as claim:
        assert claim.nodes == ("gpu1",)


def test_bpsh_and_bpstat_print_what_is_shown(cluster, tmp_path):
    command, *shown = example("docs/reference/bproc.md", "$ bpsh").splitlines()
    printed = shell(cluster, command.removeprefix("$ "), tmp_path).splitlines()
    assert sorted(line.split()[0] for line in printed) == [line.split()[0] for line in shown]
    heading = example("docs/reference/bproc.md", "$ bpstat").splitlines()[1]
    assert shell(cluster, "bpstat", tmp_path).splitlines()[0] == heading
