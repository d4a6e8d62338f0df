"""Plain samples: their scale, their size in blocks, and the header that declares them."""

import struct
from collections.abc import Iterator

import numpy as np

from whovox.models.arrays import Floats
from whovox.models.errors import UsageError, WhovoxError, suggest

LOWEST_RATE, HIGHEST_RATE = 4_000, 768_000
MOST_CHANNELS = 32
LOUDEST = 2.0**32  # some programs write float files at integer scale; beyond that it is not audio
BLOCK_S = 4.0
LIVE_BLOCK_S = 0.16  # every block wakes every stage, which is most of what an idle terminal costs

# FFmpeg's names, with WAV's format tag and the bytes in a sample.
ENCODINGS = {"u8": (1, 1), "s16le": (1, 2), "s16be": (1, 2), "s24le": (1, 3), "s32le": (1, 4)}
ENCODINGS |= {"f32le": (3, 4), "alaw": (6, 1), "mulaw": (7, 1)}


def to_floats(samples: np.ndarray) -> Floats:
    """Integer PCM scaled to [-1, 1]; floats as they are."""
    with np.errstate(over="ignore", invalid="ignore"):
        floats = samples.astype(np.float32, copy=False)
    if samples.dtype.kind != "f":
        half = 2.0 ** (8 * min(samples.itemsize, 4) - 1)  # NumPy's default integer holds 32-bit samples at most
        floats *= 1 / half
        floats -= samples.dtype.kind == "u"
    return floats


def check_rate(rate: int) -> None:
    if not LOWEST_RATE <= rate <= HIGHEST_RATE:
        raise WhovoxError(f"its rate is {rate} Hz, and whovox takes {LOWEST_RATE} to {HIGHEST_RATE}")


def check_samples(samples: Floats) -> None:
    if not np.abs(samples).max(initial=0) <= LOUDEST:
        raise WhovoxError("it has NaN, infinite or impossibly large samples")


def wav_header(raw: str) -> bytes:
    """What makes a WAV of unknown length out of raw samples, declared as ENCODING:RATE or ENCODING:RATE:CHANNELS."""
    encoding, *numbers = raw.split(":")
    if encoding not in ENCODINGS:
        raise UsageError(f"capture.raw has no encoding {encoding!r}{suggest(encoding, ENCODINGS)}")
    rate, channels = (int(number) if number.isdecimal() else 0 for number in [*numbers, "1", "1"][:2])
    if len(numbers) > 2 or not LOWEST_RATE <= rate <= HIGHEST_RATE or not 0 < channels <= MOST_CHANNELS:
        raise UsageError(f"capture.raw is ENCODING:RATE or ENCODING:RATE:CHANNELS, such as s16le:16000, not {raw!r}")
    (tag, width), unknown = ENCODINGS[encoding], 0xFFFFFFFF
    order, magic = (">", b"RIFX") if encoding.endswith("be") else ("<", b"RIFF")
    layout = (tag, channels, rate, rate * channels * width, channels * width, 8 * width)
    return struct.pack(f"{order}4sI8sIHHIIHH4sI", magic, unknown, b"WAVEfmt ", 16, *layout, b"data", unknown)


class Gatherer:
    """Gathers samples that come in pieces of any size into blocks of one size."""

    def __init__(self, rate: int, block_s: float) -> None:
        self._size = max(1, round(rate * block_s))
        self._pieces: list[Floats] = []
        self._count = 0

    def add(self, samples: Floats) -> Iterator[Floats]:
        self._pieces.append(samples)
        self._count += len(samples)
        if self._count >= self._size:
            joined, self._count = np.concatenate(self._pieces), self._count % self._size
            whole = len(joined) - self._count
            self._pieces = [joined[whole:]]
            yield from (joined[at : at + self._size] for at in range(0, whole, self._size))

    def rest(self) -> Iterator[Floats]:
        pieces, count, self._pieces, self._count = self._pieces, self._count, [], 0
        if count:
            yield np.concatenate(pieces)
