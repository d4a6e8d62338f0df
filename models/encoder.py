"""The bundled speaker encoder: a small convolutional network over log-mel bands, run as ONNX."""

from pathlib import Path

import numpy as np

from whovox.models.arrays import Floats
from whovox.models.fbank import BANDS, CENTRES_HZ

STRIDE = 4  # frames to a step
SIZE = 128
TELEPHONE = slice(*np.searchsorted(CENTRES_HZ, [300, 3600]).tolist())  # the bands that any channel carries
MOST_FRAMES = 4000  # at once, which bounds the network's memory


def network_input(bands: Floats, narrow: bool) -> Floats:
    """Log-mel (frames, 80) without its level; if `narrow`, also without what a telephone line would not carry."""
    levelled: Floats = (bands - bands[:, TELEPHONE].mean()) * np.float32(0.3)
    if narrow:
        levelled[:, TELEPHONE.stop :] = 0
    return levelled


class Encoder:
    def __init__(self, path: Path) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])

    def __call__(self, bands: Floats, narrow: bool = False) -> tuple[Floats, Floats]:
        """For each STRIDE frames of one recording's speech: a vector, and the log odds that this is a voice at all.

        Each step hears 0.3 s to either side. The average of any run of vectors embeds the voice in that window.
        """
        levelled = network_input(np.asarray(bands, np.float32), narrow)
        padded = levelled.take(np.arange(-(-len(bands) // STRIDE) * STRIDE), axis=0, mode="clip")
        pieces = (padded[at : at + MOST_FRAMES].reshape(1, -1, BANDS) for at in range(0, len(padded), MOST_FRAMES))
        steps = np.concatenate([self._session.run(None, {"bands": piece})[0][0] for piece in pieces])
        return steps[:, :SIZE], steps[:, SIZE]
