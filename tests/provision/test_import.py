"""`bpspool import gridengine` carries a real Grid Engine's definitions over."""

from pathlib import Path

import pytest

from tests.testbed import Testbed, obstacle

PEER = Path(__file__).parents[2] / "benchmarks/peers/gridengine"
THEIRS = "/usr/lib/gridengine/qconf"
DEFINE = r"""
set -e; cd /tmp; PATH=/usr/lib/gridengine:$PATH
printf 'group_name @big\nhostlist master\n' > group; qconf -Ahgrp group
{ qconf -sc; echo 'lic l INT <= YES JOB 0 0'; echo 'exclusive excl BOOL EXCL YES YES 0 1000'; } |
    sed '/^h_vmem/s/NO  *0/YES 1G/' > table; qconf -Mc table
qconf -mattr exechost complex_values exclusive=true,h_vmem=8G master
qconf -mattr exechost complex_values lic=3 global
qconf -au alice,@lab staff
qconf -mattr queue user_lists staff all.q@@big
qconf -mattr queue suspend_thresholds np_load_avg=9 all.q
printf '{\nname cap\nenabled TRUE\nlimit users {@staff} hosts @big to slots=2,lic=1\n}\n' > quota
printf '{\nname odd\nenabled TRUE\nlimit to arch=lx-amd64\n}\n' >> quota; qconf -Arqs quota
printf -- '-l h_rt=600\n-jsv /site/check\n' > $SGE_ROOT/default/common/sge_request
"""
QUERIES = ("-shgrp @big", "-su staff", "-srqs cap", "-sp smp", "-sq all.q", "-se global", "-sql")


@pytest.mark.skipif(
    bool(obstacle()) or not Path(THEIRS).exists(), reason="needs root and Grid Engine"
)
def test_imported_site_answers_as_the_real_one_and_the_rest_is_listed():
    cell = {"SGE_ROOT": "/var/lib/gridengine", "SGE_CELL": "default"}
    with Testbed(nodes=0, bare=True) as host:
        host.run("bash", "-c", PEER.read_text(), "peer", 4, "bash", "-c", DEFINE, check=True)
        env = cell | {"BPSPOOL_HOME": "/home/imported", "SGE_SINGLE_LINE": "1"}
        said = host.bpspool("import", "gridengine", env=env, check=True).stdout
        for left_out in ("suspend_thresholds", "arch=lx-amd64", "-jsv", "max_aj_instances"):
            assert left_out in said.partition("Not carried over:")[2]
        assert host.bpspool("import", "gridengine", env=env).stdout == said

        host.bpspool("up", "--slots", 4, env=env, check=True)
        for query in QUERIES:
            ours, theirs = (
                host.run(qconf, *query.split(), env=env, check=True).stdout
                for qconf in ("qconf", THEIRS)
            )
            assert ours == theirs
        shown = host.run("qhost", "-F", "l,excl,h_vmem", env=env).stdout.split()
        assert {"gc:lic=3.000000", "hc:exclusive=1.000000", "hc:h_vmem=8.000G"} <= set(shown)
        job = host.run("qsub", "-terse", "-b", "y", "true", env=env, check=True).stdout.strip()
        details = host.run("qstat", "-j", job, env=env).stdout
        assert "h_rt=600" in details
        assert "does not admit root" in details

        (host.folder / "imported/queues/all.q").write_text("qname all.q\n")
        assert "--force" in host.bpspool("import", "gridengine", env=env).stderr
        host.bpspool("down", env=env)
