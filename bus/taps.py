"""Taps: lossy copies of any topic, which never slow the publisher and know how much they missed."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import zmq

from whovox.bus import local
from whovox.bus.codec import decode, encode

QUEUED_MESSAGES = 256  # for each tap; beyond that its messages are dropped
GOODBYE_MS = 300  # how long a pipeline's exit waits for taps to read its last messages


class Publisher:
    """Sends `[topic, count, body]`, where `count` numbers the topic's messages from 1.

    A new subscriber is sent the topic's `welcome` messages under the count so far, then an empty body.
    An empty body only states the count; one is also the last thing sent.
    """

    def __init__(self, path: Path, welcome: Callable[[str], Iterable[object]]) -> None:
        self.socket = local.make_socket(zmq.XPUB, sndhwm=QUEUED_MESSAGES, xpub_verbose=True)
        self.endpoint = local.bind(self.socket, path)
        self.wanted: set[str] = set()
        self._welcome = welcome
        self._counts: Counter[str] = Counter()

    def publish(self, topic: str, body: object) -> None:
        self._counts[topic] += 1
        if topic in self.wanted:
            self._send(topic, encode(body))

    def admit(self) -> None:
        """Take note of a tap that has come or gone; call it when the socket is readable."""
        notice = self.socket.recv()
        topic = notice[1:].decode(errors="replace")
        if notice[:1] == b"\x00":
            self.wanted.discard(topic)
            return
        self.wanted.add(topic)
        for body in self._welcome(topic):
            self._send(topic, encode(body))
        self._send(topic, b"")

    def close(self) -> None:
        for topic in self.wanted:
            self._send(topic, b"")
        self.socket.close(GOODBYE_MS)

    def _send(self, topic: str, body: bytes) -> None:
        self.socket.send_multipart([topic.encode(), self._counts[topic].to_bytes(8), body])


class Tapped(NamedTuple):
    topic: str
    missed: int  # messages lost just before this one
    body: Any  # None when there is only the count to tell, as on attaching


def listen(endpoint: local.Endpoint, topics: Mapping[str, Any]) -> Iterator[Tapped]:
    """Follow topics, each given with the type of its bodies, until the publisher is gone."""
    counts: dict[str, int] = {}
    attached: set[str] = set()
    with local.make_socket(zmq.SUB, rcvhwm=QUEUED_MESSAGES) as socket, local.watch_peer(socket) as gone:
        for topic in topics:
            socket.subscribe(topic)
        local.connect(socket, endpoint)
        while socket in zmq.select([socket, gone], [], [])[0]:
            name, number, body = socket.recv_multipart()
            topic, count = name.decode(), int.from_bytes(number)
            if count == counts.get(topic) and topic in attached:
                continue  # another tap's welcome
            missed = max(0, count - counts.get(topic, count) - bool(body))
            counts[topic] = count
            if not body:
                attached.add(topic)
            yield Tapped(topic, missed, decode(body, topics[topic]) if body else None)
