"""Agents on one machine share a network stack, so each of them sees the others' sockets."""

from tests.nodeagent.moving.jobs import run

SERVE = """import socket, sys
with socket.create_server(("127.0.0.1", int(sys.argv[1]))) as server:
    socket.create_connection(server.getsockname()).close()
    print(server.getsockname()[1])
"""


def test_server_is_not_refused_for_its_own_socket(pair):
    """Each server but the first finds that another host has claimed the port before."""
    moves = f"./heavy-python -IS -c '{SERVE}'"
    script = f"""ln -s /usr/bin/python3 heavy-python
    port=$({moves} 0); echo $port
    ./heavy await go & {moves} $port; {moves} $port; touch go; wait; {moves} $port"""
    job = run(pair, script)
    ports = job.output.split()
    assert ports == ports[:1] * 4 and ports[0].isdigit(), job.output
    assert {each.host for each in job.programs if "python" in each.argv[0]} == {"node1", "node2"}
