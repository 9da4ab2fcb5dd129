"""An agent that cannot join says why in one line."""

import json

import pytest
import zmq

from tests.cluster import Cluster


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("joining"), nodes=1) as cluster:
        yield cluster


def complaint(cluster, join, *options):
    done = cluster.bpspool("agent", "--join", join, *options)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr
    return done.stderr


def test_second_agent_in_one_directory_is_refused(own):
    assert "another agent is running" in complaint(own, "node1.join")
    own.bpspool("run", "--placement", "node", "true", check=True)


def other_keys():
    return dict(
        zip(("public_key", "secret_key"), map(bytes.decode, zmq.curve_keypair()), strict=True)
    )


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        ({"version": 99}, "protocol 99"),
        ({"secret_key": "short"}, "damaged"),
        (other_keys(), "refuses this node's key"),
    ],
    ids=["version", "damaged key", "unknown key"],
)
def test_bad_join_file_is_named(own, tmp_path, damage, cause):
    invitation = json.loads((own.folder / "node1.join").read_text())
    (tmp_path / "join").write_text(json.dumps(invitation | damage))
    assert cause in complaint(own, tmp_path / "join", "--directory", tmp_path / "agent")
