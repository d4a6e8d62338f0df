"""What the quantizers share: frames travel in packets, each of which is coded on its own."""

from collections.abc import Iterable

import numpy as np

from whovox.models.arrays import Floats, Ints, Mask

PACKET_FRAMES = 48
TOGETHER = 12  # packets: enough to spread the cost of NumPy's calls, and few enough to stay in the cache


def packets(frames: int) -> list[slice]:
    return [slice(at, at + PACKET_FRAMES) for at in range(0, frames, PACKET_FRAMES)]


class Codec:
    def encode_alike(self, frames: Floats, speech: Mask) -> Ints:
        """A row of octets for each of some packets of one length. No row may depend on which others there are."""
        raise NotImplementedError

    def decode(self, payload: bytes, speech: Mask) -> Floats:
        """One packet's frames."""
        raise NotImplementedError

    def encode(self, frames: Floats, speech: Mask) -> list[bytes]:
        """A payload for each packet. Only the last may be short."""
        full, step = len(frames) - len(frames) % PACKET_FRAMES, TOGETHER * PACKET_FRAMES
        payloads = []
        for rows in [*(slice(at, min(at + step, full)) for at in range(0, full, step)), slice(full, None)]:
            if length := min(len(speech[rows]), PACKET_FRAMES):
                stack, marks = frames[rows].reshape(-1, length, frames.shape[1]), speech[rows].reshape(-1, length)
                payloads += [octets.tobytes() for octets in self.encode_alike(stack, marks).astype(np.uint8)]
        return payloads

    def decode_all(self, payloads: Iterable[bytes], speech: Mask) -> Floats:
        """Takes as many payloads as the marks have packets."""
        pairs = zip(packets(len(speech)), payloads, strict=False)
        return np.concatenate([self.decode(payload, speech[rows]) for rows, payload in pairs])
