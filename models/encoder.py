"""The bundled speaker encoder: a small convolutional network over log-mel bands, run as ONNX."""

from pathlib import Path

import numpy as np

from whovox.models.arrays import Floats
from whovox.models.fbank import BANDS, CENTRES_HZ

STRIDE = 4  # frames to a step
SIZE = 128
TELEPHONE = slice(*np.searchsorted(CENTRES_HZ, [300, 3600]).tolist())  # the bands that any channel carries
# Higher bands tell more of resamplers and codecs than of voices, and would give away a training voice's speed.
WIDEBAND = slice(0, int(np.searchsorted(CENTRES_HZ, 6400)))
MOST_FRAMES = 4000  # at once, which bounds the network's memory


def network_input(bands: Floats, narrow: bool) -> Floats:
    """Log-mel (frames, 80) without its level or top bands; if `narrow`, without all that a telephone cuts off."""
    levelled: Floats = (bands - bands[:, TELEPHONE].mean()) * np.float32(0.3)
    levelled[:, (TELEPHONE if narrow else WIDEBAND).stop :] = 0
    return levelled


class Encoder:
    def __init__(self, path: Path) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        *_, projection = self._session.run(None, {"bands": np.zeros((1, STRIDE, BANDS), np.float32)})
        self._projection = projection.astype(np.float32)

    def __call__(self, bands: Floats, narrow: bool = False) -> tuple[Floats, Floats, Floats]:
        """For each STRIDE frames of a recording's speech: a vector, the log odds that this is a voice, and its units.

        Each step hears 0.3 s to either side. Vectors are for finding changes of voice, and units for `embed`.
        """
        levelled = network_input(np.asarray(bands, np.float32), narrow)
        padded = levelled.take(np.arange(-(-len(bands) // STRIDE) * STRIDE), axis=0, mode="clip")
        pieces = (padded[None, at : at + MOST_FRAMES] for at in range(0, len(padded), MOST_FRAMES))
        outputs = (self._session.run(["steps", "units"], {"bands": piece}) for piece in pieces)
        steps, units = (np.concatenate(each, axis=1)[0] for each in zip(*outputs, strict=True))
        return steps[:, :SIZE], steps[:, SIZE], units

    def embed(self, units: Floats) -> Floats:
        """The voice in a run of steps. The root keeps the busiest units from drowning the rest."""
        embedding: Floats = np.sqrt(units.mean(axis=0)) @ self._projection
        return embedding
