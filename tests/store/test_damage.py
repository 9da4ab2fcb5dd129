"""A store or a key that is damaged or gone is named with its cure, and never passed over."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest
from msgspec import msgpack

from spooler.store import recovery
from spooler.store.errors import Damaged
from spooler.store.store import Store
from tests.cluster import Cluster

QSUB = ("qsub", "-terse", "-o", "/dev/null", "-j", "y", "-b", "y")


def sql(store, statement, *values):
    with closing(sqlite3.connect(store)) as database, database:
        return database.execute(statement, values).fetchall()


def scribble(store, table):
    ((page,),) = sql(store, "SELECT rootpage FROM sqlite_master WHERE name = ?", table)
    sql(store, "PRAGMA wal_checkpoint(TRUNCATE)")
    with store.open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"y" * 4096)


def change_key(store, table, name):
    ((body,),) = sql(store, f"SELECT body FROM {table} WHERE name = ?", name)
    row = msgpack.decode(body)
    row["secret_key"] = row["secret_key"][::-1]
    sql(store, f"UPDATE {table} SET body = ? WHERE name = ?", msgpack.encode(row), name)


def one_line(done):
    assert done.returncode and len(done.stderr.removesuffix("Exiting.\n").splitlines()) == 1, (
        done.stderr
    )
    return done.stderr


@pytest.fixture
def own(tmp_path):
    with Cluster(tmp_path, nodes=0, master_slots=1) as cluster:
        yield cluster


HARMS = {
    "is missing": lambda store: store.unlink(),
    "is empty": lambda store: store.write_bytes(b""),
    "not a database": lambda store: store.write_bytes(b"x" * 9000),
    "malformed": lambda store: store.write_bytes(store.read_bytes()[:9000]),
    "is damaged": lambda store: scribble(store, "records_by_name"),
    "no such table": lambda store: sql(store, "DROP TABLE nodes"),
    "has been emptied": lambda store: sql(store, "DELETE FROM facts"),
    "cannot be read": lambda store: sql(store, "UPDATE facts SET body = x'c1'"),
    "damaged key": lambda store: change_key(store, "facts", "identity"),
}


@pytest.mark.parametrize("cause", HARMS)
def test_a_harmed_store_is_named_at_every_start(tmp_path, cause):
    path = tmp_path / "store.sqlite"
    Store(path).database.close()
    HARMS[cause](path)
    for _ in range(2):
        with pytest.raises(Damaged, match=f"{path} .*{cause}.*bpspool restore"):
            Store(path)


def test_the_loss_of_the_latest_commits_is_noticed(tmp_path):
    (tmp_path / "live").mkdir()
    store = Store(tmp_path / "live/store.sqlite")
    store.close()
    store.batch.facts["last_job"] = 7
    store.commit()
    shutil.copytree(
        tmp_path / "live", tmp_path / "copy", ignore=shutil.ignore_patterns("*-wal", "reserve")
    )
    with pytest.raises(Damaged, match="has lost its latest changes"):
        Store(tmp_path / "copy/store.sqlite")


def test_the_directory_of_a_release_with_no_watermark_is_known_by_its_agent(tmp_path):
    (tmp_path / "agent").mkdir()
    (tmp_path / "agent/journal").touch()
    with pytest.raises(Damaged, match="is missing"):
        recovery.check_present(tmp_path / "store.sqlite", tmp_path / "agent")


def test_the_first_command_does_not_replace_a_private_spoolers_store(tmp_path):
    cluster = Cluster(tmp_path, nodes=0)
    del cluster.environment["BPSPOOL_HOME"]
    cluster.environment["XDG_STATE_HOME"] = str(tmp_path / "state")
    cluster.bpspool("link", tmp_path / "bin", check=True)
    try:
        cluster.run(*QSUB, "-h", "true", check=True)
        cluster.bpspool("down", check=True)
        for file in tmp_path.glob("state/bpspool/*/store.sqlite*"):
            file.unlink()
        for command in (("qstat",), ("bpspool", "jobs"), ("bpspool", "doctor")):
            assert "store.sqlite is missing" in one_line(cluster.run(*command))
    finally:
        cluster.bpspool("down")


def test_damage_that_a_running_spooler_meets_is_named_and_spoils_no_backup(own):
    own.run(*QSUB, "-sync", "y", "true", check=True)
    own.bpspool("backup", "backup", check=True)
    sound = (own.folder / "backup").read_bytes()
    scribble(own.home / "store.sqlite", "ended_jobs")
    for command in (("bpspool", "why", 1), (*QSUB, "true"), ("bpspool", "backup", "backup")):
        assert "store.sqlite is damaged" in one_line(own.run(*command))
    doctor = own.bpspool("doctor")
    assert doctor.returncode == 1 and "bpspool restore" in doctor.stdout
    assert (own.folder / "backup").read_bytes() == sound


def test_a_store_that_is_removed_under_the_spooler_takes_no_more_jobs(own):
    (own.home / "store.sqlite").unlink()
    assert "store.sqlite was removed" in one_line(own.run(*QSUB, "true"))
    assert own.bpspool("doctor").returncode == 1


def test_a_damaged_key_of_a_node_is_named_in_the_store_and_in_its_join_file(own):
    join = json.loads(own.bpspool("node", "invite", "n1", check=True).stdout)
    join["secret_key"] = join["secret_key"][::-1]
    (own.folder / "n1.join").write_text(json.dumps(join))
    assert "n1.join: the node's key" in one_line(own.bpspool("agent", "--join", "n1.join"))
    own.bpspool("down", check=True)
    change_key(own.home / "store.sqlite", "nodes", "n1")
    own.up()
    assert "its key in the store is damaged" in own.bpspool("doctor").stdout
    assert "node remove n1" in one_line(own.bpspool("node", "invite", "n1"))


def test_a_damaged_certificate_is_named_and_its_cure_works(own):
    own.bpspool("down", check=True)
    file = own.home / "agent/hub.pem"
    file.write_bytes(file.read_bytes()[:200])
    assert f"{file} is damaged; remove it" in one_line(own.bpspool("up"))
    file.unlink()
    own.up()
