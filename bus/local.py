"""Sockets between the processes of one user on one machine."""

from pathlib import Path
from typing import Any

import msgspec
import zmq

Socket = zmq.Socket[bytes]


class Endpoint(msgspec.Struct, frozen=True, omit_defaults=True):
    address: str
    key: str | None = None


def make_socket(kind: int, **options: Any) -> Socket:
    """A socket that never holds up its process's exit."""
    socket: Socket = zmq.Context.instance().socket(kind)
    for name, value in {"linger": 0, **options}.items():
        setattr(socket, name, value)
    return socket


def bind(socket: Socket, path: Path, ipc: bool = zmq.has("ipc")) -> Endpoint:
    """Listen at `path`, which must lie in a folder that is closed to other users.

    Windows has no ipc transport. There a loopback port stands in, and its CURVE key is kept as a secret:
    the handshake cannot be made without it.
    """
    if ipc:
        socket.bind(f"ipc://{path}")
        return Endpoint(f"ipc://{path}")
    public, socket.curve_secretkey = zmq.curve_keypair()
    socket.curve_server = True
    return Endpoint(f"tcp://127.0.0.1:{socket.bind_to_random_port('tcp://127.0.0.1')}", public.decode())


def connect(socket: Socket, endpoint: Endpoint) -> Socket:
    if endpoint.key:
        socket.curve_publickey, socket.curve_secretkey = zmq.curve_keypair()
        socket.curve_serverkey = endpoint.key.encode()
    socket.connect(endpoint.address)
    return socket


def watch_peer(socket: Socket) -> Socket:
    """A socket that becomes readable once `socket` has lost its peer, or found none. Call it before connecting."""
    return socket.get_monitor_socket(zmq.EVENT_DISCONNECTED | zmq.EVENT_CONNECT_RETRIED)


def request(endpoint: Endpoint, wire: bytes) -> bytes | None:
    """Send one message and wait for the answer, or for the peer to go."""
    with make_socket(zmq.DEALER) as socket, watch_peer(socket) as gone:
        connect(socket, endpoint).send(wire)
        while socket in zmq.select([socket, gone], [], [])[0]:
            if answer := socket.recv():  # an empty message only asks whether we are still waiting
                return answer
        return None
