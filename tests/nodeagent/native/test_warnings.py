"""A ghost's own lines on its standard error."""

import os
from contextlib import suppress

from tests.nodeagent.native import ends
from tests.nodeagent.native.ends import LONGEST_PACKET, PACKET, TYPES, Message


def test_a_ghost_goes_on_while_its_warning_waits_for_a_reader(tmp_path):
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    with suppress(BlockingIOError):
        while True:
            os.write(writer, bytes(4096))
    os.set_blocking(writer, True)
    said = [Message(TYPES.index("STARTED")), Message(TYPES.index("FAILURE"), data=b"no room")]
    said.append(Message(TYPES.index("CONTINUED")))  # The ghost answers in kind.
    with open(reader, "rb") as errors, ends.ghost(tmp_path, {2: writer}) as ghost:
        os.close(writer)
        ghost.connection.send(PACKET.pack(0, 0) + b"".join(map(bytes, said)))
        heard = []
        while said[-1] not in heard:
            heard += (each for _, each in ends.messages_in(ghost.connection.recv(LONGEST_PACKET)))
        assert errors.readline().lstrip(b"\0") == b"bpspool: /bin/cat: no room\n"
