"""No user's text becomes an admin's code, and no user's secret reaches another."""

import shlex

import pytest

from tests.cluster import eventually
from tests.trust.work import host_of, last_job, work, write

SECRET = "hunter2"


@pytest.mark.parametrize("start", ["/bin/bash -c", "/bin/bash -c -e", "/usr/bin/flock /tmp/l -c"])
def test_job_name_stays_text_in_roots_prolog(testbed, start):
    name, code = "run$(>marker)", """'cd /tmp && echo "$job_name" >> names'"""
    testbed.shell("root", "rm -f /tmp/names /tmp/marker")
    testbed.reconfigure(f"[queues.\"all.q\"]\nprolog = '''root@{start} {code} '''\n")
    status, said = testbed.attempt("alice", f"echo true | qsub -sync y -N {shlex.quote(name)}")
    assert testbed.attempt("root", "test -e /tmp/marker")[0] == 1
    if status:
        assert "name" in said
    else:
        assert testbed.shell("root", "cat /tmp/names") == name


def test_variable_given_to_a_dag_reaches_its_nodes_and_no_other_user(testbed):
    write(testbed, "n.sh", f'#!/bin/sh\necho "$TOKEN" > got; {work("n")}\n')
    write(testbed, "n.sub", "executable = n.sh\ngetenv = TOKEN\nqueue\n")
    write(testbed, "d.dag", "JOB n n.sub\n")
    testbed.shell("alice", f"chmod +x n.sh; condor_submit_dag -insert_env TOKEN={SECRET} d.dag")
    host_of(testbed, "n")
    assert testbed.shell("alice", "cat got") == SECRET
    dag = testbed.client.job(last_job(testbed)).parent
    for listing in (
        "condor_q -allusers -l",
        "condor_q -allusers -nobatch -af Args Arguments",
        f"qstat -j {dag}",
        "ps -eww -o args",
    ):
        assert SECRET not in testbed.shell("bob", listing), listing
    testbed.shell("alice", f"condor_rm {dag}")
    eventually(lambda: not testbed.client.jobs())
    history = testbed.shell("bob", "condor_history -l")
    assert f"ClusterId = {dag}" in history
    assert SECRET not in history
