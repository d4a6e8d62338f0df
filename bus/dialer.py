"""The calling end of a connection between hosts. It calls until it is answered, and again whenever it is cut off."""

import logging
import time
from collections.abc import Callable
from typing import Any

import zmq
from zmq.utils.monitor import recv_monitor_message

from whovox.bus import local
from whovox.bus.codec import WireError, decode, encode
from whovox.bus.curve import BEAT, BEAT_S, SILENCE_S, Credentials, Refused, join_address, split_address
from whovox.bus.loop import Action, Loop, arrived

REDIAL_S = 1.0
PATIENCE_S = 3.0  # before the user is told that nobody answers

log = logging.getLogger(__name__)


class Dialer:
    """Each connection has a socket of its own, so nothing meant for one is ever sent on the next."""

    def __init__(
        self,
        loop: Loop,
        address: str,
        credentials: Credentials,
        hello: object,
        expected: Any,
        on_message: Callable[[Any], None],
        on_loss: Action,
    ) -> None:
        """`hello` opens every connection. The loop raises ConnectionRefusedError if the listener will not have us."""
        self._loop, self._credentials, self._hello, self._expected = loop, credentials, hello, expected | Refused
        self._on_message, self._on_loss = on_message, on_loss
        self._host, port = split_address(address)
        self.address = join_address(self._host, port)
        self.connected = False
        self._sockets: tuple[local.Socket, local.Socket] | None = None
        self._heard_at = self._told_at = self._lost_at = time.monotonic()
        self._said: set[str] = set()
        self._dial()
        loop.each_tick.append(self._patrol)

    def send(self, body: object) -> None:
        self._send(encode(body))

    def close(self) -> None:
        self._loop.each_tick.remove(self._patrol)
        self._hang_up()

    def _send(self, wire: bytes) -> None:
        if self._sockets:
            self._told_at = time.monotonic()
            self._sockets[0].send(wire)

    def _dial(self) -> None:
        socket = local.make_socket(
            zmq.DEALER,
            sndhwm=0,  # the protocols above bound what is sent
            ipv6=":" in self._host,
            curve_publickey=self._credentials.public.encode(),
            curve_secretkey=self._credentials.secret.encode(),
            curve_serverkey=self._credentials.server.encode(),
            reconnect_ivl=250,
        )
        watched = zmq.EVENT_DISCONNECTED | zmq.EVENT_HANDSHAKE_FAILED_AUTH | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
        events = socket.get_monitor_socket(watched, f"inproc://dialer-{id(self)}-{time.monotonic_ns()}")
        self._sockets, self._heard_at = (socket, events), time.monotonic()
        self._loop.watch(socket, self._receive)
        self._loop.watch(events, self._follow)
        try:
            socket.connect(self.address)
        except zmq.ZMQError as error:
            raise OSError(f"cannot call {self.address}: {error}") from error
        self.send(self._hello)

    def _receive(self) -> None:
        for frame, *_ in arrived(self._sockets[0]) if self._sockets else ():
            self._heard_at = time.monotonic()
            if not len(frame):
                continue
            try:
                message = decode(frame.bytes, self._expected)
            except WireError as error:
                raise ConnectionRefusedError(f"{self.address} cannot be understood: {error}") from error
            if isinstance(message, Refused):
                raise ConnectionRefusedError(f"refused by {self.address}: {message.reason}")
            if not self.connected:
                log.info("Connected to %s", self.address)
                self.connected, self._said = True, set()
            self._on_message(message)

    def _follow(self) -> None:
        self._receive()
        event = recv_monitor_message(self._sockets[1])["event"] if self._sockets else None
        if event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
            raise ConnectionRefusedError(f"refused by {self.address}: this key is revoked, or not paired for that port")
        if event == zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL:
            self._say(f"{self.address} broke off the handshake: was this key made there, by the user who runs it?")
        self._lose()

    def _patrol(self) -> None:
        now = time.monotonic()
        if self._sockets is None:
            if now - self._heard_at >= REDIAL_S:
                self._dial()
        elif now - self._heard_at > SILENCE_S:
            self._lose()
        elif self.connected and now - self._told_at >= BEAT_S:
            self._send(BEAT)
        if not self.connected and now - self._lost_at > PATIENCE_S:
            self._say(f"Waiting for {self.address}")

    def _lose(self) -> None:
        self._hang_up()
        self._heard_at = time.monotonic()
        if self.connected:
            self.connected, self._lost_at = False, self._heard_at
            log.warning("Lost the connection to %s", self.address)
            self._on_loss()

    def _hang_up(self) -> None:
        if self._sockets:
            self._sockets[0].disable_monitor()
            for socket in self._sockets:
                self._loop.forget(socket)
                socket.close(0)
        self._sockets = None

    def _say(self, notice: str) -> None:
        if notice not in self._said:
            self._said.add(notice)
            log.warning("%s", notice)
