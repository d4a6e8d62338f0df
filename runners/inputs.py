"""What callers hand over as audio: a path, or an array with its rate."""

import io
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path

import numpy as np

from whovox.models.arrays import Floats
from whovox.models.errors import UsageError, WhovoxError
from whovox.models.gallery import LARGEST_SAMPLE, Sample
from whovox.stages.sources.files import Audio, printable

MOST_CHANNELS = 32
ARRAY_LABEL = "array"

AudioInput = str | PathLike[str] | np.ndarray


@dataclass(frozen=True)
class Carried(PathLike[str]):
    """A file on its way to a machine that cannot see it: its bytes, or why they could not be read."""

    path: str
    content: bytes | OSError

    @staticmethod
    def of(path: str) -> "Carried":
        try:
            return Carried(path, Path(path).read_bytes())
        except OSError as error:
            return Carried(path, error)

    def __fspath__(self) -> str:
        return self.path

    def read_bytes(self) -> bytes:
        if isinstance(self.content, OSError):
            raise self.content
        return self.content


def as_samples(array: np.ndarray) -> Floats:
    """Floats in [-1, 1] shaped (count, channels), from floats or integer PCM with its channels on either axis."""
    array = np.asarray(array)
    if array.ndim == 2 and array.shape[0] <= MOST_CHANNELS < array.shape[1]:
        array = array.T
    if array.dtype.kind not in "fiu" or array.ndim not in (1, 2) or not 0 < (*array.shape, 1)[1] <= MOST_CHANNELS:
        raise UsageError(
            f"samples must be numbers shaped (count,) or (count, channels), not {array.dtype}{array.shape}"
        )
    if array.dtype.kind != "f":
        half = 2.0 ** (8 * min(array.itemsize, 4) - 1)
        array = (array.astype(np.float32) - (half if array.dtype.kind == "u" else 0)) / half
    return np.asarray(array[:, None] if array.ndim == 1 else array, np.float32)


def label_of(audio: AudioInput) -> str:
    return printable(fspath(audio)) if isinstance(audio, str | PathLike) else ARRAY_LABEL


def as_audio(audio: AudioInput, rate: int | None) -> Audio:
    if isinstance(audio, Carried):
        return Audio(lambda: Audio.of_bytes(audio.path, audio.read_bytes()).read())
    if isinstance(audio, str | PathLike):
        return Audio.of_file(Path(audio))
    return Audio.of_array(as_samples(audio), _required(rate))


def as_sample(audio: AudioInput, rate: int | None) -> Sample:
    """The bytes that the gallery keeps: a file as it is, an array as a WAV file."""
    if not isinstance(audio, str | PathLike):
        return Sample(f"{ARRAY_LABEL}.wav", _wav(as_samples(audio), _required(rate)))
    file = audio if isinstance(audio, Carried) else Path(audio)
    if (file.stat().st_size if isinstance(file, Path) else len(file.read_bytes())) > LARGEST_SAMPLE:
        raise WhovoxError(f"it is larger than {LARGEST_SAMPLE // 10**6} MB; a minute of speech is plenty")
    return Sample(printable(Path(audio).name), file.read_bytes())


def _required(rate: int | None) -> int:
    if not rate or rate < 0:
        raise UsageError("an array of samples needs its `rate`")
    return round(rate)


def _wav(samples: Floats, rate: int) -> bytes:
    from scipy.io import wavfile

    file = io.BytesIO()
    wavfile.write(file, rate, samples)
    return file.getvalue()
