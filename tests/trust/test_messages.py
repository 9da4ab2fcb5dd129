"""What a user typed is read as it was meant, or else the message names the cause."""

import re

import pytest

from tests.cluster import eventually
from tests.trust.work import cause, last_job, why, write

WHERE = "BPSPOOL_RULES=rules bpspool run perl -MSys::Hostname -le 'print hostname'"
SLIPS = {
    "curly quotes": ("rules", "stay \u201cperl\u201d\n", WHERE, "^master$|rules:1"),
    "commas": ("rules", "stay perl,python3\n", WHERE, "^master$|rules:1"),
    "indented directive": ("b.sh", "#!/bin/sh\n  #$ -l h_rt=60\ntrue\n", "qsub -h b.sh", "b.sh:2"),
    "no-break space": (
        "e.sub",
        "executable = /bin/echo\nrequest_memory\u00a0= 2 GB\nqueue\n",
        "condor_submit e.sub",
        "submitted|no-break",
    ),
    "no #! line": ("a.py", 'print("from py")\n', "bpspool run a.py", "^from py|python3 a.py"),
}


@pytest.mark.parametrize(("file", "text", "command", "answer"), SLIPS.values(), ids=SLIPS)
def test_common_slip_is_understood_or_named(testbed, file, text, command, answer):
    write(testbed, file, text)
    assert re.search(answer, testbed.attempt("alice", command)[1], re.M)


def test_curly_apostrophe_stays_in_a_directives_path(testbed):
    folder = "/home/alice/Ann\u2019s"
    write(testbed, "j.sh", f'#!/bin/sh\n#$ -j y -o "{folder}/out"\necho 42\n')
    job = int(testbed.shell("alice", f"mkdir {folder}; qsub -terse j.sh"))
    eventually(lambda: testbed.client.job(job).state not in ("waiting", "running"))
    assert testbed.shell("alice", f"cat {folder}/out") == "42"


def test_why_names_the_program_that_failed_with_its_node_and_status(testbed):
    write(testbed, "s.sh", 'set -e\ngzip < s.sh > /dev/null\nperl -e "exit 3" second-step\n')
    assert testbed.attempt("alice", "bpspool run s.sh")[0] == 3
    said = cause(testbed, last_job(testbed))
    assert "perl" in said and "node1" in said and "3" in said
    assert "gzip" not in said


def test_why_names_a_dags_full_disk(testbed):
    testbed.shell("root", "mkdir ~alice/small; mount -t tmpfs -o size=1m,uid=4101 t ~alice/small")
    write(testbed, "small/n.sh", "#!/bin/sh\nuntil [ -e ../filled ]; do sleep 0.05; done\n")
    write(testbed, "small/n.sub", "executable = n.sh\nqueue\n")
    jobs = "".join(f"JOB n{number} n.sub\n" for number in range(40))
    edges = "".join(f"PARENT n{number} CHILD n{number + 4}\n" for number in range(36))
    write(testbed, "small/d.dag", jobs + edges)
    testbed.shell("alice", "cd small; chmod +x n.sh; condor_submit_dag d.dag")
    log = testbed.folder / "alice/small/d.dag.nodes.log"
    eventually(lambda: log.exists() and "\n001 " in log.read_text())
    dag = testbed.client.job(last_job(testbed)).parent
    testbed.shell("alice", "cat /dev/zero > small/fill || touch filled")
    try:
        eventually(lambda: re.search("space|full", why(testbed, dag)), seconds=20)
    finally:
        testbed.shell("alice", "rm small/fill")
