"""RTP packets (RFC 3550), their order, and the audio in them (RFC 3551)."""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from whovox.models.arrays import Floats
from whovox.models.errors import UsageError
from whovox.stages.sources.pcm import HIGHEST_RATE, LOWEST_RATE, to_floats

HEADER = struct.Struct("!BBHII")
RTCP = range(64, 96)  # what its packet types look like as payload types
DYNAMIC = range(96, 128)
LATE_S = 0.2  # how long a missing packet is waited for
MOST_WAITING = 64  # packets behind a missing one
MOST_AHEAD, MOST_BEHIND = 3000, 100  # a sequence number further off than this is of another call


class Packet(NamedTuple):
    ssrc: int
    sequence: int
    timestamp: int
    payload_type: int
    payload: bytes
    arrived: float


def parse(datagram: bytes, arrived: float) -> Packet | None:
    """None for anything that is not RTP."""
    if len(datagram) < HEADER.size:
        return None
    flags, marked_type, sequence, timestamp, ssrc = HEADER.unpack_from(datagram)
    start = HEADER.size + 4 * (flags & 0x0F)
    if flags & 0x10:
        start += 4 + 4 * int.from_bytes(datagram[start + 2 : start + 4])
    stop = len(datagram) - (datagram[-1] if flags & 0x20 else 0)
    if flags >> 6 != 2 or marked_type & 0x7F in RTCP or start > stop:
        return None
    return Packet(ssrc, sequence, timestamp, marked_type & 0x7F, datagram[start:stop], arrived)


def distance(later: int, earlier: int, bits: int) -> int:
    """How far apart two counters are, though they wrap."""
    half = 1 << (bits - 1)
    return (later - earlier + half) % (2 * half) - half


def _g711() -> dict[str, Floats]:
    """The sample that each byte stands for: a sign, a 3-bit exponent and a 4-bit mantissa."""
    mu, a = np.arange(256) ^ 0xFF, np.arange(256) ^ 0x55
    mu_size = ((((mu & 15) << 3) + 0x84) << (mu >> 4 & 7)) - 0x84
    a_size = np.where(a & 0x70, (((a & 15) << 4) + 0x108) << (a >> 4 & 7) >> 1, ((a & 15) << 4) + 8)
    signed = {"PCMU": np.where(mu & 0x80, -mu_size, mu_size), "PCMA": np.where(a & 0x80, a_size, -a_size)}
    return {name: to_floats(samples.astype(np.int16)) for name, samples in signed.items()}


_G711 = _g711()


class Encoding(NamedTuple):
    name: str
    rate: int
    channels: int = 1

    @staticmethod
    def of(rtpmap: str) -> "Encoding":
        found = re.fullmatch(r"(PCMU|PCMA|L16)/([0-9]{1,6})(?:/([1-8]))?", rtpmap.upper())
        if not found or not LOWEST_RATE <= int(found[2]) <= HIGHEST_RATE:
            raise UsageError(f"capture.rtpmap is PCMU, PCMA or L16 as in SDP, such as L16/16000/2, not {rtpmap!r}")
        return Encoding(found[1], int(found[2]), int(found[3] or 1))

    def decode(self, payload: bytes) -> Floats:
        """Samples shaped (count, channels)."""
        if self.name in _G711:
            samples = _G711[self.name][np.frombuffer(payload, np.uint8)]
        else:
            samples = to_floats(np.frombuffer(payload, ">i2", len(payload) // 2))
        return samples[: len(samples) // self.channels * self.channels].reshape(-1, self.channels)


STATIC = {0: Encoding("PCMU", 8000), 8: Encoding("PCMA", 8000), 10: Encoding("L16", 44100, 2)}
STATIC[11] = Encoding("L16", 44100)


class Sequencer:
    """Puts one sender's packets back in order, without those that come twice or too late."""

    def __init__(self, first: Packet) -> None:
        self._waiting = {first.sequence: first}  # by sequence numbers that do not wrap
        self._newest = first.sequence
        self._next: int | None = None  # the first to arrive need not be the first that was sent

    def add(self, packet: Packet) -> bool:
        """Whether the packet is of this run of sequence numbers."""
        step = distance(packet.sequence, self._newest, 16)
        if not -MOST_BEHIND <= step <= MOST_AHEAD:
            return False
        if self._next is None or self._newest + step >= self._next:
            self._waiting.setdefault(self._newest + step, packet)
        self._newest += max(0, step)
        return True

    def due(self, now: float) -> Iterator[tuple[Packet, int]]:
        """Each packet that need wait no longer, and how many before it were lost."""
        while self._waiting:
            first = min(self._waiting)
            waited = now - next(iter(self._waiting.values())).arrived
            if first != self._next and len(self._waiting) <= MOST_WAITING and waited < LATE_S:
                return
            lost, self._next = 0 if self._next is None else first - self._next, first + 1
            yield self._waiting.pop(first), lost
