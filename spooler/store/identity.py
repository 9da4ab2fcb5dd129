"""The cluster's name and keys, which are chosen at the first start and kept in the store."""

import secrets
import socket

import zmq
from msgspec import Struct


class Identity(Struct, frozen=True):
    cluster: str
    master: str
    public_key: str
    secret_key: str


def new_identity() -> Identity:
    public, secret = (key.decode() for key in zmq.curve_keypair())
    return Identity(secrets.token_hex(3), socket.gethostname().partition(".")[0], public, secret)


def is_key_pair(public_key: str, secret_key: str) -> bool:
    try:
        return zmq.curve_public(secret_key.encode()) == public_key.encode()
    except (ValueError, zmq.ZMQError):
        return False
