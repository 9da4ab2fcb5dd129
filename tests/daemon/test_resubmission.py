"""A parent that runs again is given an earlier child only for the very same work."""

import os
import signal
import sys
from contextlib import closing

import pytest
from msgspec import msgpack
from msgspec.structs import replace

from spooler.daemon.resubmission import _format_1_digest
from spooler.model.job import Job
from spooler.store.store import Store
from tests.cluster import Cluster, eventually

QSUB = "qsub -terse -cwd"
PBS = "$BPSPOOL_AGENT/commands/pbs/qsub"
CONDOR = "printf 'executable=/bin/true\\ngetenv=true\\n%s\\nqueue' \"{}\" | condor_submit -terse"
API = "from spooler.api import *; print(Client().submit(Submission(['true'])))"
SAME = [
    f"{QSUB} -V job.sh",
    f"{QSUB} -sync y -N first job.sh",
    f"{QSUB} -hold_jid first -N second job.sh",
    f"{PBS} -V job.sh",
    CONDOR.format(""),
    f'{sys.executable} -c "{API}"',
]
DIFFERENT = [
    f"{QSUB} -v S=$n job.sh",
    f"{QSUB} -v QUEUE=$n job.sh",
    f"{QSUB} -v OUT=$TMPDIR job.sh",
    f"S=$n {QSUB} -V -N exported job.sh",
    f"{QSUB} -N name$n job.sh",
    f"{QSUB} -i input$n job.sh",
    f"{QSUB} -o output$n job.sh",
    f"{QSUB} -S $(echo /bin/sh /bin/bash | cut -d' ' -f$n) job.sh",
    f"{PBS} -v S=$n job.sh",
    CONDOR.format("environment = S=$n"),
    f'S=$n {sys.executable} -c "{API}"',
]


def run_twice(cluster, folder, commands, between=lambda: None):
    """Gives what each command printed in the first attempt, and in the second."""
    lines = "".join(f"({command}) > said.$n.{at} 2>&1\n" for at, command in enumerate(commands))
    (folder / "job.sh").write_text("true\n")
    (folder / "parent.sh").write_text(
        f"n=$((RESTARTED + 1)); touch input$n\n{lines}echo $PPID > warden.$n; sleep 600\n"
    )

    def warden(attempt):
        file = folder / f"warden.{attempt}"
        return int(eventually(lambda: file.exists() and file.read_text()))

    here = {"BPSPOOL_PLACEMENT": "master"}
    cluster.run("qsub", "-cwd", "-r", "y", "parent.sh", cwd=folder, env=here, check=True)
    first = warden(1)
    between()
    os.kill(first, signal.SIGKILL)
    warden(2)
    return [
        [(folder / f"said.{attempt}.{at}").read_text().strip() for attempt in (1, 2)]
        for at in range(len(commands))
    ]


@pytest.fixture(scope="module")
def said(tmp_path_factory):
    folder = tmp_path_factory.mktemp("resubmission")
    with Cluster(folder, nodes=2) as cluster:
        commands = SAME + DIFFERENT
        return dict(zip(commands, run_twice(cluster, folder, commands), strict=True))


@pytest.mark.parametrize("command", SAME, ids=range(len(SAME)))
def test_what_differs_between_attempts_does_not_make_the_work_new(said, command):
    before, after = said[command]
    assert before[0].isdigit() and after == before


@pytest.mark.parametrize("command", DIFFERENT, ids=range(len(DIFFERENT)))
def test_what_could_change_the_result_makes_the_work_new(said, command):
    before, after = said[command]
    assert before[0].isdigit() and after[0].isdigit() and after != before


def test_children_of_the_first_release_are_neither_run_twice_nor_confused(tmp_path):
    def give_them_the_old_digests():
        cluster.kill()
        store = Store(next(tmp_path.rglob("store.sqlite")))
        with closing(store.database) as database:
            for table in ("jobs", "ended_jobs"):
                for (body,) in database.execute(f"SELECT body FROM {table}").fetchall():
                    if (job := msgpack.decode(body, type=Job)).origin:
                        payload = replace(store.outline(job.id), script=b"true\n")
                        job.origin = replace(job.origin, work=_format_1_digest(job.spec, payload))
                        update = f"UPDATE {table} SET body = ? WHERE id = ?"
                        database.execute(update, (msgpack.encode(job), job.id))
        cluster.up()

    commands = [
        f"{QSUB} -sync y job.sh",
        f"{QSUB} -h -V -N live job.sh",
        f"{QSUB} -h -v S=$n job.sh",
        f"{QSUB} -sync y -N name$n job.sh",
        f"{QSUB} -sync y -v T=$n job.sh",
    ]
    with Cluster(tmp_path, nodes=1) as cluster:
        *known, unknown = run_twice(cluster, tmp_path, commands, give_them_the_old_digests)
    assert known == [["2", "2"], ["3", "3"], ["4", "7"], ["5", "8"]]
    assert "job 6 may have done this work already" in unknown[1]
