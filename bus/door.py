"""A TCP port for other hosts: CURVE, an allow-list, and no way for one caller to cost the others."""

import logging
import socket
import struct
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import zmq
from zmq.utils import z85
from zmq.utils.monitor import recv_monitor_message

from whovox.bus.codec import WireError, decode, encode
from whovox.bus.curve import BEAT, BEAT_S, SILENCE_S, Refused, join_address, split_address
from whovox.bus.loop import TICK_S, Loop, arrived

MOST_CONNECTIONS = 4  # for each key
MOST_IDLE = 100  # messages a tick that say nothing, beyond which a caller is flooding
STRANGER_BYTES = 1 << 20  # that a connection may send before its first message
BAN_S = 10.0
FRAMING = 42  # bytes that ZMTP and CURVE add to a message, at most

log = logging.getLogger(__name__)


class Limits(NamedTuple):
    message: int  # bytes
    unread: int  # bytes that a caller has sent and that are not yet read as messages
    unsent: int  # messages waiting for a caller to read them; 0 for any number


@dataclass(eq=False)
class Peer:
    """One connection. Its name comes from the key that it proved, never from what it says."""

    id: bytes
    key: str
    name: str
    descriptor: int
    heard_at: float = field(default_factory=time.monotonic)
    told_at: float = field(default_factory=time.monotonic)
    idle: int = 0
    deaf: bool = False  # a message to it was lost, so no later one may arrive
    dismissed_at: float | None = None


@dataclass
class _Line:
    """A TCP connection, which ZeroMQ owns and gives no way to measure or end."""

    opened_at: float
    peer: Peer | None = None
    read: int = 0


class Door:
    def __init__(
        self,
        loop: Loop,
        address: str,
        secret: str,
        allowed: Callable[[], Mapping[str, str]],
        limits: Limits,
        expected: Any,
        on_message: Callable[[Peer, Any], None],
        on_leave: Callable[[Peer], None],
    ) -> None:
        """`allowed` gives the names of the public keys that may come in now. `expected` is the type of a message."""
        self._loop, self._allowed, self._limits, self._expected = loop, allowed, limits, expected
        self._on_message, self._on_leave = on_message, on_leave
        self._peers: dict[bytes, Peer] = {}
        self._lines: dict[int, _Line] = {}
        self._banned_until: dict[str, float] = {}
        host, port = split_address(address)
        self._context = zmq.Context()  # an authenticator serves a whole context
        self._zap = self._context.socket(zmq.REP)
        self._zap.bind("inproc://zeromq.zap.01")
        self._router = router = self._context.socket(zmq.ROUTER)
        router.curve_server, router.curve_secretkey = True, secret.encode()
        router.maxmsgsize, router.sndhwm, router.rcvhwm = limits.message + FRAMING, limits.unsent, 64
        router.router_mandatory, router.backlog, router.ipv6 = True, 1024, ":" in host
        self._events = router.get_monitor_socket(zmq.EVENT_ACCEPTED | zmq.EVENT_DISCONNECTED)
        try:
            router.bind(join_address(host if host == "*" or ":" in host else socket.gethostbyname(host), port))
        except (zmq.ZMQError, OSError) as error:
            self._destroy()
            raise OSError(f"cannot listen on {address}: {error}") from error
        self.address = router.getsockopt_string(zmq.LAST_ENDPOINT)
        loop.watch(self._zap, self._authenticate)
        loop.watch(self._events, self._follow_lines)
        loop.watch(router, self._receive)
        loop.each_tick.append(self._patrol)

    def close(self) -> None:
        if not self._context.closed:
            for each in (self._zap, self._events, self._router):
                self._loop.forget(each)
            self._loop.each_tick.remove(self._patrol)
            self._destroy()
            for peer in list(self._peers.values()):
                self._drop(peer)

    def send(self, peer: Peer, body: object) -> None:
        self._send(peer, encode(body))

    def dismiss(self, peer: Peer, reason: str) -> None:
        """Tell the caller why, and hang up once that has had time to leave."""
        if peer.dismissed_at is None:
            log.warning("%s is refused: %s", peer.name, reason)
            self.send(peer, Refused(reason))
            peer.dismissed_at = time.monotonic()
            self._on_leave(peer)

    def _destroy(self) -> None:
        self._router.disable_monitor()
        self._context.destroy(linger=0)

    def _send(self, peer: Peer, wire: bytes) -> None:
        if self._peers.get(peer.id) is peer and peer.dismissed_at is None and not peer.deaf:
            peer.told_at = time.monotonic()
            try:
                self._router.send_multipart([peer.id, wire], zmq.NOBLOCK)
            except zmq.ZMQError:  # it has gone, or does not read
                peer.deaf = True

    def _authenticate(self) -> None:
        version, request, *_, credential = self._zap.recv_multipart()
        key = z85.encode(credential).decode()
        banned = self._banned_until.get(key, 0) > time.monotonic()
        status = b"400" if key not in self._allowed() else b"300" if banned else b"200"
        self._zap.send_multipart([version, request, status, b"", key.encode(), b""])

    def _follow_lines(self) -> None:
        while self._events.poll(0):
            event = recv_monitor_message(self._events)
            if (line := self._lines.pop(event["value"], None)) and line.peer:
                self._drop(line.peer)
            if event["event"] == zmq.EVENT_ACCEPTED:
                self._lines[event["value"]] = _Line(time.monotonic())

    def _receive(self) -> None:
        for id, frame, *more in arrived(self._router):
            peer = self._peers.get(id.bytes)
            if peer is None or peer.key != frame.get("User-Id"):
                peer = self._admit(id.bytes, frame)
            peer.heard_at = time.monotonic()
            if line := self._lines.get(peer.descriptor):
                line.read += len(frame) + FRAMING
            if more:
                self.dismiss(peer, "a message may have only one part")
            if len(frame) and peer.dismissed_at is None:
                self._take(peer, frame.bytes)
            else:
                peer.idle += 1
            if peer.idle == MOST_IDLE:
                self.dismiss(peer, "it sends too fast")
                self._banned_until[peer.key] = peer.heard_at + BAN_S
                self._hang_up(peer)

    def _admit(self, id: bytes, frame: Any) -> Peer:
        self._follow_lines()
        if before := self._peers.get(id):
            self._drop(before)
        key, allowed = frame.get("User-Id"), self._allowed()
        others = sum(peer.key == key and peer.dismissed_at is None for peer in self._peers.values())
        peer = self._peers[id] = Peer(id, key, allowed.get(key, "a revoked key"), frame.get(zmq.SRCFD))
        if line := self._lines.get(peer.descriptor):
            line.peer = peer
        else:
            peer.dismissed_at = peer.heard_at  # these are the last messages of a connection that has ended
        if key not in allowed:
            self.dismiss(peer, "its key has been revoked")
        elif others >= MOST_CONNECTIONS:
            self.dismiss(peer, f"a key may have {MOST_CONNECTIONS} connections at once")
        return peer

    def _take(self, peer: Peer, wire: bytes) -> None:
        try:
            message = decode(wire, self._expected)
        except WireError as error:
            self.dismiss(peer, ascii(str(error)[:200])[1:-1])
        else:
            self._on_message(peer, message)

    def _patrol(self) -> None:
        now, allowed = time.monotonic(), self._allowed()
        for peer in list(self._peers.values()):
            peer.idle = 0
            if peer.key not in allowed:
                self.dismiss(peer, "its key has been revoked")
            told_why = peer.dismissed_at is not None and now - peer.dismissed_at > TICK_S
            if told_why or peer.deaf or now - peer.heard_at > SILENCE_S:
                self._hang_up(peer)
                self._drop(peer)
            elif now - peer.told_at >= BEAT_S:
                self._send(peer, BEAT)
        self._follow_lines()
        for descriptor, line in self._lines.items():
            mute = line.peer is None and now - line.opened_at > SILENCE_S
            # ZeroMQ limits the size of a message's parts and not their number, so an endless one is caught here.
            if mute or _bytes_received(descriptor) - line.read > (self._limits.unread if line.peer else STRANGER_BYTES):
                _shut_down(descriptor)

    def _hang_up(self, peer: Peer) -> None:
        self._follow_lines()  # descriptors are used again
        if (line := self._lines.get(peer.descriptor)) and line.peer is peer:
            _shut_down(peer.descriptor)

    def _drop(self, peer: Peer) -> None:
        if self._peers.get(peer.id) is peer:
            del self._peers[peer.id]
            if peer.dismissed_at is None:
                self._on_leave(peer)


@contextmanager
def _borrowed(descriptor: int) -> Iterator[socket.socket]:
    connection = socket.socket(socket.AF_INET, socket.SOCK_STREAM, 0, descriptor)
    try:
        yield connection
    finally:
        connection.detach()


def _shut_down(descriptor: int) -> None:
    with suppress(OSError), _borrowed(descriptor) as connection:
        connection.shutdown(socket.SHUT_RDWR)


def _bytes_received(descriptor: int) -> int:
    """`tcpi_bytes_received`, which only Linux tells."""
    if sys.platform == "linux":
        with suppress(OSError), _borrowed(descriptor) as connection:
            return int(struct.unpack_from("Q", connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 136), 128)[0])
    return 0
