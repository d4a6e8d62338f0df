"""Live calls over RTP: a stream for each sender."""

import logging
import math
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from queue import Empty, Full, Queue
from typing import Annotated, Any

import numpy as np

from whovox.bus.messages import AnyMessage, Open
from whovox.models.arrays import Floats
from whovox.stages.base import option
from whovox.stages.sources import listening
from whovox.stages.sources.base import Source
from whovox.stages.sources.parties import Follower
from whovox.stages.sources.pcm import LIVE_BLOCK_S, Gatherer
from whovox.stages.sources.rtp_packets import DYNAMIC, LATE_S, STATIC, Encoding, Packet, Sequencer, distance, parse

LARGEST_PACKET = 8192
MOST_QUEUED = 10_000  # packets, while the stages are busy; any more are lost, and reported so
MOST_UNPROVEN = 1024  # senders that have not yet shown two packets in a row
CONCEALED_S = 0.2  # a longer loss is a gap
LONGEST_PAUSE_S = 60  # a timestamp that leaps further has merely been reset
LONGEST_FILL_S = 10  # of silence made up for one packet beyond the time that really passed
NOT_AUDIO = 4  # bytes of payload: a key press or comfort noise
STRAYS = 3  # packets in a row with far-off sequence numbers, after which the sender has begun anew
TICK_S = 0.1

log = logging.getLogger(__name__)


class Call:
    """One sender's packets, laid out in time by their timestamps."""

    def __init__(self, opening: Open, first: Packet, encodings: dict[int, Encoding]) -> None:
        self._encodings, self._encoding = encodings, encodings[first.payload_type]
        self._follower, self._gatherer = Follower(opening), Gatherer(self._encoding.rate, LIVE_BLOCK_S)
        self._sequencer = Sequencer(first)
        self._expected: int | None = None  # the timestamp of the next sample
        self._latest: Floats = np.zeros((1, self._encoding.channels), np.float32)
        self._lost, self._began = 0, first.arrived
        self.heard_at, self.strays = first.arrived, 0

    def add(self, packet: Packet) -> None:
        encoding = _encoding_of(packet, self._encodings) or self._encoding
        if (encoding.rate, encoding.channels) == self._encoding[1:] and self._sequencer.add(packet):
            self.heard_at, self.strays = packet.arrived, 0
        else:
            self.strays += 1

    def due(self, now: float) -> Iterator[AnyMessage]:
        for packet, lost in self._sequencer.due(now):
            self._lost += lost
            if encoding := _encoding_of(packet, self._encodings):
                yield from self._bridge(packet)
                self._latest = encoding.decode(packet.payload)
                self._expected, self._lost = packet.timestamp + len(self._latest), 0
                yield from self._feed(self._gatherer.add(self._latest))
        if now - self.heard_at > LATE_S:
            yield from self._feed(self._gatherer.rest())

    def close(self) -> Iterator[AnyMessage]:
        yield from self.due(math.inf)
        yield from self._follower.close()

    def _bridge(self, packet: Packet) -> Iterator[AnyMessage]:
        """Account for the time between the last sample and this packet."""
        missing = 0 if self._expected is None else distance(packet.timestamp, self._expected, 32)
        if not 0 < (missing_s := missing / self._encoding.rate) <= LONGEST_PAUSE_S:
            return
        shape = missing, self._encoding.channels
        if self._lost and missing_s <= CONCEALED_S:
            yield from self._feed(self._gatherer.add(np.resize(self._latest, shape)))
        elif self._lost:
            yield from self._feed(self._gatherer.rest())
            yield from self._follower.gap(missing_s, f"{self._lost} RTP packets did not arrive")
        elif self._follower.now_s + missing_s < packet.arrived - self._began + LONGEST_FILL_S:
            yield from self._feed(self._gatherer.add(np.zeros(shape, np.float32)))  # the sender left a pause out

    def _feed(self, blocks: Iterator[Floats]) -> Iterator[AnyMessage]:
        for block in blocks:
            yield from self._follower.feed(self._encoding.rate, block)


def _encoding_of(packet: Packet, encodings: dict[int, Encoding]) -> Encoding | None:
    return encodings.get(packet.payload_type) if len(packet.payload) > NOT_AUDIO else None


class Rtp(Source):
    """`rtp://[HOST]:PORT`: µ-law, A-law or L16, with a stream for each SSRC."""

    class Config(Source.Config, frozen=True):
        rtpmap: Annotated[str | None, option("what payload types 96 to 127 carry, as in SDP: L16/16000")] = None
        quiet_s: Annotated[float, option("the time without packets that ends a call", ge=0.3, le=60)] = 3.0
        calls: Annotated[int, option("the most at one time", ge=1, le=1000)] = 64

    config: Config
    serves = True

    def __init__(self, config: Any, location: str, rate: int) -> None:
        super().__init__(config, location, rate)
        listening.address(location, "rtp")
        self._encodings = STATIC | (dict.fromkeys(DYNAMIC, Encoding.of(config.rtpmap)) if config.rtpmap else {})
        self._calls: dict[int, Call] = {}
        self._unproven: dict[int, Packet] = {}
        self._numbers, self._warned = count(), set[str]()

    def read(self) -> Iterator[AnyMessage]:
        packets: Queue[Packet] = Queue(MOST_QUEUED)
        listener = listening.listen(self.location, "rtp", socket.SOCK_DGRAM)
        threading.Thread(target=_receive, args=(listener, packets), daemon=True).start()
        next_tick = 0.0
        while True:
            try:
                packet = packets.get(timeout=TICK_S)
            except Empty:
                now = time.monotonic()
            else:
                now = packet.arrived  # so that time spent in the queue is not taken for loss or quiet
                yield from self.take(packet)
            if now >= next_tick:
                next_tick = now + TICK_S
                yield from self.tick(now)

    def take(self, packet: Packet) -> Iterator[AnyMessage]:
        if call := self._calls.get(packet.ssrc):
            call.add(packet)
            if call.strays >= STRAYS:
                yield from self._calls.pop(packet.ssrc).close()
        elif len(packet.payload) > NOT_AUDIO:
            call = self._answer(packet)
        if call and packet.ssrc in self._calls:
            yield from call.due(packet.arrived)

    def tick(self, now: float) -> Iterator[AnyMessage]:
        for ssrc, call in list(self._calls.items()):
            yield from self._calls.pop(ssrc).close() if now - call.heard_at > self.config.quiet_s else call.due(now)

    def _answer(self, packet: Packet) -> Call | None:
        """Stray datagrams often look like RTP, so a call begins only with a second packet that fits the first."""
        first = self._unproven.pop(packet.ssrc, packet)
        if not 0 < abs(distance(packet.sequence, first.sequence, 16)) < 16 or first.payload_type != packet.payload_type:
            self._unproven[packet.ssrc] = packet
            if len(self._unproven) > MOST_UNPROVEN:
                del self._unproven[next(iter(self._unproven))]
        elif packet.payload_type not in self._encodings:
            hint = ": if it is L16, say so with --set capture.rtpmap=L16/RATE" * (packet.payload_type in DYNAMIC)
            self._warn(f"Ignoring RTP of payload type {packet.payload_type}, not known as µ-law, A-law or L16{hint}")
        elif len(self._calls) >= self.config.calls:
            self._warn(f"Ignoring RTP calls beyond {self.config.calls} at one time: see capture.calls")
        else:
            source = f"{self.location}#{packet.ssrc}"
            opening = Open(stream=str(next(self._numbers)), format=self.format, source=source, live=True)
            call = self._calls[packet.ssrc] = Call(opening, first, self._encodings)
            call.add(packet)
            return call
        return None

    def _warn(self, warning: str) -> None:
        if warning not in self._warned:
            self._warned.add(warning)
            log.warning("%s", warning)


def _receive(listener: socket.socket, packets: Queue[Packet]) -> None:
    with suppress(OSError):  # some systems refuse so large a buffer
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 22)
    while True:
        with suppress(Full, OSError):
            datagram = listener.recv(LARGEST_PACKET + 1)
            if len(datagram) <= LARGEST_PACKET and (packet := parse(datagram, time.monotonic())):
                packets.put_nowait(packet)
