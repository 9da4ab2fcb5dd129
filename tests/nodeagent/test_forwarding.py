import os

from nodeagent.protocol.messages import ClientClosed, ClientData, ClientOpened, Hello, WhoAreYou
from spooler.home import CLIENT


def test_command_talks_to_the_spooler_under_the_kernels_name_for_it(node):
    with node.command() as command:
        command.sendall(b"question")
        opened = node.expect(ClientOpened)
        assert (opened.uid, opened.gid) == (os.getuid(), os.getgid())
        assert node.expect(ClientData) == ClientData(opened.client, b"question")
        answer = os.urandom(3 << 20)
        node.send(ClientData(opened.client, answer), ClientClosed(opened.client))
        assert command.makefile("rb").read() == answer


def test_restart_of_the_spooler_cuts_old_commands_off_and_holds_new_ones(node):
    with node.command() as old:
        node.expect(ClientOpened)
        node.send(WhoAreYou())
        node.expect(Hello)
        assert old.recv(1) == b""
    with node.command() as new:
        new.sendall(b"early")
        node.send(node.welcome)
        opened = node.expect(ClientOpened)
        assert node.expect(ClientData).data == b"early"
    node.expect(ClientClosed, lambda closed: closed.client == opened.client)


def test_directory_links_the_commands_and_on_the_master_the_real_socket(stand_in):
    stand_in.start("master")
    assert os.readlink(stand_in.directory / "sge/bin/qsub") == str(CLIENT)
    assert (stand_in.directory / "spooler.sock").readlink() == stand_in.directory / "real.sock"
