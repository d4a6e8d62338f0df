"""Split VQ of ETSI frames at 44 bits, packed as the frame pairs of RFC 3557.

The codebooks are our own, so an ETSI decoder cannot read the stream.
"""

import numpy as np

from whovox.models.arrays import Arrays, Floats, Ints, Mask
from whovox.models.codebooks import lbg, nearest
from whovox.models.codec import Codec

COLUMNS = 14
INDEX_BITS = (6, 6, 6, 6, 6, 6, 8)  # for (c1, c2) ... (c11, c12), (c0, logE)
FRAME_BITS = sum(INDEX_BITS)
PAIR_OCTETS = 12

_BOOK_OF_BIT = np.repeat(np.arange(len(INDEX_BITS)), INDEX_BITS)
_PLACE_OF_BIT = np.concatenate([np.arange(bits) for bits in INDEX_BITS])
_BIT_VALUES = (_BOOK_OF_BIT[:, None] == np.arange(len(INDEX_BITS))) << _PLACE_OF_BIT[:, None]


def _crc_matrix() -> np.ndarray:
    """Row k is the remainder that data bit k alone leaves on division by X^4 + X + 1. A CRC is their sum mod 2."""
    remainders = [0b0011]
    while len(remainders) < 2 * FRAME_BITS:
        shifted = remainders[-1] << 1
        remainders.append(shifted ^ 0b10011 if shifted & 0b10000 else shifted)
    return np.asarray(np.array(remainders[::-1])[:, None] >> np.arange(3, -1, -1) & 1)


_CRC = _crc_matrix()


def train(frames: Floats) -> Arrays:
    scale = frames.std(axis=0)  # c0 spreads far wider than logE, and would otherwise take their whole codebook
    pairs = np.split(frames / scale, len(INDEX_BITS), axis=1)
    books = {f"book{at}": lbg(pairs[at], 1 << bits)[0] for at, bits in enumerate(INDEX_BITS)}
    return {"scale": scale, **books}


class SplitVQ(Codec):
    def __init__(self, tables: Arrays) -> None:
        self._scale = tables["scale"]
        self._books = [tables[f"book{at}"] for at in range(len(INDEX_BITS))]

    def encode_alike(self, frames: Floats, speech: Mask) -> Ints:
        return np.array([self._octets(packet) for packet in frames])

    def _octets(self, frames: Floats) -> Ints:
        """Twelve octets for two frames, least significant bit first. An odd last frame is sent twice."""
        pairs = np.split(frames / self._scale, len(INDEX_BITS), axis=1)
        indices = np.column_stack([nearest(pair, book) for pair, book in zip(pairs, self._books, strict=True)])
        indices = np.concatenate([indices, indices[len(indices) - len(indices) % 2 :]])
        data = (indices[:, _BOOK_OF_BIT] >> _PLACE_OF_BIT & 1).reshape(-1, 2 * FRAME_BITS)
        return np.packbits(np.hstack([data, data @ _CRC % 2]), axis=1, bitorder="little").ravel()

    def decode(self, payload: bytes, speech: Mask) -> Floats:
        """Frames that fail their CRC are replaced by the nearest good one; if there is none, none are returned."""
        pairs = (len(speech) + 1) // 2
        if len(payload) != pairs * PAIR_OCTETS:
            raise ValueError(f"{len(speech)} frames take {pairs * PAIR_OCTETS} octets, not {len(payload)}")
        bits = np.unpackbits(np.frombuffer(payload, np.uint8), bitorder="little").reshape(pairs, -1)
        data, crc = bits[:, : 2 * FRAME_BITS], bits[:, 2 * FRAME_BITS : -4]
        good = np.flatnonzero((data @ _CRC % 2 == crc).all(axis=1).repeat(2))
        if not len(good):
            return np.empty((0, COLUMNS), np.float32)
        stand_ins = good[np.abs(np.arange(len(speech))[:, None] - good).argmin(axis=1)]
        indices = data.reshape(-1, FRAME_BITS)[stand_ins] @ _BIT_VALUES
        frames = np.hstack([book[column] for book, column in zip(self._books, indices.T, strict=True)])
        return np.asarray(frames * self._scale, np.float32)
