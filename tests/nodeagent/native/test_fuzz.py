"""Seeded random packets for a real ghost and a real keeper. scripts/sanitize gives them teeth.

FUZZ_ROUNDS=100 makes the run a hundred times as long.
"""

import os
import random
import signal
import socket
import threading
from contextlib import ExitStack, suppress

import pytest

from tests.nodeagent.native import ends
from tests.nodeagent.native.ends import LONGEST_PACKET, MESSAGE, PACKET, TYPES, Message

ROUNDS, CASES = int(os.environ.get("FUZZ_ROUNDS", "1")), 60
NUMBERS = [
    sign * ((1 << bits) - less)
    for bits in (0, 3, 17, 31, 32, 62)
    for sign in (1, -1)
    for less in (0, 1)
]
NUMBERS += [(1 << 63) - 1, -(1 << 63)]
ABOUT_STREAMS = [
    TYPES.index(name) for name in ("DATA", "DATA", "TAKEN", "TAKEN", "WANTED", "PATCH")
]
# Only these reach a decoder. A message of another type might act on any process of this machine.
FUZZED = """PROGRAM ARGUMENTS ENVIRONMENT RULES ORIGIN PATH_CHECK DESCRIPTOR NUMBER START DIGEST
REFUSED STARTED STOPPED CONTINUED MEASURED ENDED TRACE FAILURE WARNING EMPTIED SIGNAL GROUP_SIGNAL
SOLE_SIGNAL OUTSIDE_SIGNAL CALL FLUSHED DATA EOF CLOSED TAKEN RECALL WANTED SOLE_READER PATCH
TRUNCATE SEEK RESERVE UNCARRIED TYPED MODES RESIZE"""
UNFUZZED = {at for at, name in enumerate(TYPES) if name not in FUZZED.split()}
ABOUT_STREAMS += range(TYPES.index("DATA"), len(TYPES))
START, STARTED = TYPES.index("START"), TYPES.index("STARTED")
# With any other value these make a ghost stop itself, or signal the test that is its parent.
HARMLESS_VALUES = {TYPES.index("SIGNAL"): 0, TYPES.index("STOPPED"): -1}


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def random_descriptors(draw, held):
    """Each kind that a ghost carries, with something to read in it."""

    def fd(number):
        held.callback(os.close, number)
        return number

    def pipe(side):
        pair = [fd(end) for end in os.pipe()]
        os.write(pair[1], b"line\n" * 100)
        return pair[side]

    def both_ways():
        return fd(os.open(f"/proc/self/fd/{pipe(0)}", os.O_RDWR))

    def stream_socket():
        ours, theirs = map(held.enter_context, socket.socketpair())
        ours.send(b"line\n" * 100)
        return theirs

    def terminal():
        master, slave = map(fd, os.openpty())
        os.write(master, b"typed\n")
        os.set_blocking(slave, False)  # Random modes can make a read wait for more.
        return slave

    def file(flags):
        nameless = fd(os.memfd_create("file"))
        os.write(nameless, bytes(draw.choice((0, 100, 200_000))))
        return fd(os.open(f"/proc/self/fd/{nameless}", flags))

    makers = [lambda: pipe(0), lambda: pipe(1), both_ways, stream_socket]
    makers += [
        lambda flags=flags: file(flags)
        for flags in (os.O_RDONLY, os.O_WRONLY, os.O_RDWR, os.O_WRONLY | os.O_APPEND)
    ]
    return {number: draw.choice(makers)() for number in range(5)} | {draw.randrange(6): terminal()}


def random_bytes(draw):
    """Short lengths meet the size of each struct. No slash, so that no path leads elsewhere."""
    length = draw.choice((0, draw.randrange(16) * 4, draw.randrange(400), draw.randrange(70_000)))
    return draw.choice((draw.randbytes(length), b"\xff" * length, b"\x7f" * length)).replace(
        b"/", b"\n"
    )


def random_message(draw):
    kind = draw.choice(ABOUT_STREAMS) if draw.random() < 0.9 else draw.randrange(len(TYPES) + 2)
    if kind in UNFUZZED:
        return random_message(draw)
    if TYPES[kind % len(TYPES)] in ("EOF", "CLOSED", "RECALL") and draw.random() < 0.7:
        return random_message(draw)  # They end a stream, and with it the search.
    stream = draw.randrange(7) if draw.random() < 0.98 else 0xFFFF
    value = draw.choice((draw.choice(NUMBERS), draw.randrange(-600, 600)))
    return Message(kind, stream, value, random_bytes(draw))


def damage(draw, message):
    """Overwrites a number in it, or cuts it short. A path is left as it is."""
    data = bytearray(message.data)
    head = len(data) if message.type == START else data.find(b"/")
    if head >= 8 and draw.random() < 0.8:
        at = draw.randrange(head // 8) * 8
        data[at : at + 8] = draw.choice(NUMBERS).to_bytes(8, "little", signed=True)
        return message._replace(data=bytes(data))
    if draw.random() < 0.5:
        return message._replace(value=draw.choice(NUMBERS))
    return message._replace(data=bytes(data[: draw.randint(0, max(head, 0))]))


def random_packets(draw, first_number):
    number = first_number
    for _ in range(80):
        body = b"".join(bytes(random_message(draw)) for _ in range(draw.randint(1, 3)))
        acknowledged = draw.choice((0, draw.randrange(20), (1 << 64) - 1))
        is_next = draw.random() < 0.95
        packet = bytearray(PACKET.pack(number if is_next else number + 1, acknowledged) + body)
        if draw.random() < 0.05:
            length = draw.choice((draw.randrange(200), abs(draw.choice(NUMBERS)) % (1 << 32)))
            packet[PACKET.size + 4 : PACKET.size + 8] = length.to_bytes(4, "little")
        if draw.random() < 0.05:
            del packet[draw.randrange(PACKET.size + 1, len(packet)) :]
        for at, message in ends.messages_in(packet):
            if (value := HARMLESS_VALUES.get(message.type)) is not None:
                packet[at + 8 : at + MESSAGE.size] = value.to_bytes(8, "little", signed=True)
            if message.type in UNFUZZED:
                packet[at : at + 2] = b"\xff\xff"
        number += is_next
        yield packet[: LONGEST_PACKET + 100]


def feed(end, packets):
    """Returns all that it sent, once it has read the last packet or has ended."""
    heard = []

    def listen():
        while True:
            with suppress(ConnectionResetError):
                if not (packet := end.connection.recv(LONGEST_PACKET)):
                    heard.append(None)
                    return
                heard.extend(message for _, message in ends.messages_in(packet))

    listener = threading.Thread(target=listen)
    listener.start()
    with suppress(ConnectionError):
        for packet in packets:
            end.connection.send(packet)
    end.connection.shutdown(socket.SHUT_WR)
    listener.join()
    assert heard.pop() is None, "it hangs"
    return heard


def description_from(ghost):
    messages = []
    while not messages or messages[-1].type != START:
        packet = ghost.connection.recv(LONGEST_PACKET)
        assert packet
        messages += (message for _, message in ends.messages_in(packet))
    return messages


@pytest.mark.parametrize("turn", range(ROUNDS))
def test_no_keeper_can_crash_a_ghost(tmp_path, turn):
    answered = 0
    for seed in range(turn * CASES, (turn + 1) * CASES):
        draw = random.Random(seed)
        with ExitStack() as held, ends.ghost(tmp_path, random_descriptors(draw, held)) as ghost:
            description_from(ghost)
            started = PACKET.pack(0, 0) + bytes(Message(STARTED))
            answered += bool(feed(ghost, [started, *random_packets(draw, 1)]))
        assert ghost.status >= 0 or ghost.status == -signal.SIGKILL, f"seed {seed}"
    assert answered > CASES / 2


@pytest.mark.parametrize("turn", range(ROUNDS))
def test_no_ghost_can_crash_a_keeper(tmp_path, turn):
    started = 0
    for seed in range(turn * CASES, (turn + 1) * CASES):
        draw = random.Random(seed)
        with ExitStack() as held, ends.ghost(tmp_path, random_descriptors(draw, held)) as ghost:
            description = description_from(ghost)
        for _ in range(draw.randrange(4)):
            at = draw.randrange(len(description))
            description[at] = damage(draw, description[at])
        for _ in range(draw.randrange(3)):
            description.insert(draw.randrange(len(description)), random_message(draw))
        description += (Message(TYPES.index("EOF"), stream) for stream in range(6) if seed % 2)
        opening = [PACKET.pack(at, 0) + bytes(each) for at, each in enumerate(description)]
        with ends.keeper(tmp_path) as keeper:
            heard = feed(keeper, [*opening, *random_packets(draw, len(opening))])
        assert keeper.status in (0, -signal.SIGKILL), f"seed {seed}"
        started += any(message.type == STARTED for message in heard)
    assert started > CASES / 6
