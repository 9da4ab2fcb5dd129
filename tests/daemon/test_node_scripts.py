"""Real agents run the site's prolog, epilog and health check."""

import pytest

from tests.cluster import Cluster, eventually

SCRIPT = """#!/bin/sh
cd "$(dirname "$0")"
[ "$1" = health ] || echo "$1 $BPSPOOL_NODE $JOB_ID" >> log
[ -e "$1.$BPSPOOL_NODE" ] || exit 0
. "./$1.$BPSPOOL_NODE"
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scripts")
    (script := folder / "script").write_text(SCRIPT)
    script.chmod(0o755)
    settings = (
        f'[nodes]\nprolog = "{script} prolog"\nepilog = "{script} epilog"\n'
        f'health_check = "{script} health"\nhealth_interval = 0.3\n'
    )
    with Cluster(folder, nodes=2, slots=1, settings=settings) as running:
        running.settings = settings
        yield running


def reason(site, name="node1"):
    return next(node for node in site.status()["nodes"] if node["name"] == name).get("reason", "")


@pytest.mark.parametrize("options", [("--slots", "1"), ()], ids=["fixed", "elastic"])
def test_work_goes_elsewhere_when_a_prolog_fails(site, options):
    (site.folder / "log").write_text("")
    for node in site.nodes:  # Whichever is tried first fails.
        (site.folder / f"prolog.{node}").write_text(
            '[ "$(wc -l < log)" != 1 ] || { echo scratch is full; exit 3; }'
        )
    rules = site.folder / "rules"
    rules.write_text("move python3\n")
    script = "python3 -c 'print(\"job\")' >> log"
    site.bpspool("run", *options, "sh", "-c", script, env={"BPSPOOL_RULES": str(rules)}, check=True)
    lines = [line.split()[:2] for line in (site.folder / "log").read_text().splitlines()]
    bad, good = site.nodes if lines[0][1] == "node1" else site.nodes[::-1]
    assert lines == [["prolog", bad], ["prolog", good], ["job"], ["epilog", good]]
    assert "scratch is full (status 3)" in reason(site, bad)
    site.bpspool("node", "resume", bad, check=True)


def test_node_is_drained_while_its_health_check_hangs(site):
    site.reconfigure(f"script_timeout = 1\n{site.settings}")
    (site.folder / "health.node1").write_text("echo looking at /home; sleep 600")
    eventually(lambda: "looking at /home (no end within 1 s)" in reason(site))
    (site.folder / "health.node1").unlink()
    eventually(lambda: not reason(site))


def test_script_may_not_take_what_a_user_has_written(site):
    site.configure('[nodes]\nprolog = "/bin/echo $job_name"\n')
    assert "nodes.prolog: $job_name is not known there" in site.bpspool("reload").stderr
    site.configure(site.settings)


def test_node_on_which_programs_keep_failing_to_start_is_drained(site):
    site.reconfigure("")
    keepers = site.agent_directory("node1") / "keepers"
    keepers.rename(keepers.with_name("gone"))
    script = "for i in $(seq 14); do python3 -S -c pass; done"
    site.bpspool("run", "--slots", "2", "sh", "-c", script)
    eventually(lambda: "programs keep failing to start here" in reason(site))
    assert "node resume node1" in reason(site)
