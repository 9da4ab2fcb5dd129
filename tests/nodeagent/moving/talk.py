#!/usr/bin/python3 -IS
"""A server or a client for test_network.py.

    talk.py [only HOST] [announce] [blocking] [reuse-port] VERB ADDRESS... [until-eof]

On a host other than HOST it exits with 99. A server makes the file `listening`, and runs until the
file `quit` exists. An address is HOST:PORT, unix+PATH or unix+@NAME.
"""

import os
import select
import socket
import struct
import sys
import threading

HOST = os.uname().nodename
words = sys.argv[1:]


def has(word):
    return word in words and not words.remove(word)


def parse(text):
    if text.startswith("unix+"):  # A socket's plain path would keep this program on the master.
        return socket.AF_UNIX, text[5:].replace("@", "\0")
    host, port = text.split(":")
    return socket.AF_INET, (host, int(port))


def dial(text):
    family, address = parse(text)
    connection = socket.socket(family)
    connection.settimeout(None if is_blocking else 30)
    connection.connect(address)
    assert family == socket.AF_UNIX or connection.getpeername()[1] == address[1]
    return connection


def read_all(connection):
    return b"".join(iter(lambda: connection.recv(1 << 16), b""))


def echo(connection):
    while data := connection.recv(1 << 16):
        connection.sendall(data)


def name_caller(connection):
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    connection.sendall(b"%d" % struct.unpack("3i", credentials)[1])


def flood(address):
    data, connection = os.urandom(8 << 20), dial(address)

    def send():
        connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)

    threading.Thread(target=send).start()
    assert read_all(connection) == data
    return f"{len(data)} bytes came back unchanged"


def send(address):
    socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", parse(address)[1])
    return "sent"


def listen(text):
    family, address = parse(text)
    listener = socket.socket(family, socket.SOCK_DGRAM if verb == "receive" else socket.SOCK_STREAM)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    if reuses_port:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    listener.bind(address)
    if verb != "receive":
        listener.listen()
    return listener


def serve(addresses):
    os.umask(0)
    listeners = [listen(address) for address in addresses]
    open("listening", "w").close()
    if announces:
        print("listening", flush=True)
    while not os.path.exists("quit"):
        for ready in select.select(listeners + [sys.stdin] * until_eof, [], [], 0.02)[0]:
            if ready is sys.stdin:
                return
            with ready.accept()[0] as connection:
                SERVERS[verb](connection)


SERVERS = {
    "serve": lambda connection: connection.sendall(HOST.encode()),
    "count": lambda connection: print(len(read_all(connection)), flush=True),
    "name-caller": name_caller,
    "echo": echo,
    "receive": None,
}
CLIENTS = {
    "ask": lambda address: read_all(dial(address)).decode(),
    "tell": lambda address: dial(address).sendall(bytes(300_000)) or "told",
    "flood": flood,
    "send": send,
}


def report(act, argument):
    try:
        said = act(argument)
    except OSError as error:
        said = error.strerror
    if said:
        print(said, flush=True)


if has("only") and words.pop(0) != HOST:
    sys.exit(99)
announces, is_blocking, until_eof = has("announce"), has("blocking"), has("until-eof")
reuses_port = has("reuse-port")
verb, *addresses = words
if verb in SERVERS:
    report(serve, addresses)
for address in addresses * (verb in CLIENTS):
    report(CLIENTS[verb], address)
