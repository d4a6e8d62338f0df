"""What callers hand over as audio: a path, or an array with its rate."""

import io
import os
import shutil
import tempfile
import weakref
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np
import soxr

from whovox.models import channels
from whovox.models.arrays import Floats
from whovox.models.errors import UsageError
from whovox.models.gallery import Sample
from whovox.stages.sources.files import Audio, printable
from whovox.stages.sources.parties import measure
from whovox.stages.sources.pcm import MOST_CHANNELS, to_floats

ARRAY_LABEL = "array"
LARGEST_KEPT, LARGEST_EXCERPT = 50_000_000, 30_000_000  # bytes; the excerpt is then 4 to 8 minutes of one channel
EXCERPT_RATE = 16_000

AudioInput = str | PathLike[str] | np.ndarray


@dataclass(frozen=True)
class Carried(PathLike[str]):
    """A file on its way to a machine that cannot see it: its bytes, or why they could not be read."""

    path: str
    content: bytes | OSError

    @staticmethod
    def of(path: str) -> "Carried":
        try:
            return Carried(str(path), (path if isinstance(path, Piped) else Path(path)).read_bytes())
        except OSError as error:
            return Carried(path, error)

    def __fspath__(self) -> str:
        return self.path

    def read_bytes(self) -> bytes:
        if isinstance(self.content, OSError):
            raise self.content
        return self.content


class Piped(str):
    """The name of a pipe, with all that came through it kept in a nameless file, where it can be read again."""

    def drain(self, pipe: Any) -> "Piped":
        self.file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as its name)
        weakref.finalize(self, self.file.close)
        shutil.copyfileobj(pipe, self.file)
        self.file.flush()
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Carried, (str(self), self.read_bytes())

    def read_bytes(self) -> bytes:
        with io.FileIO(self.file.fileno(), closefd=False) as file:
            file.seek(0)
            return file.readall()


def as_samples(array: np.ndarray) -> Floats:
    """Floats in [-1, 1] shaped (count, channels), from floats or integer PCM with its channels on either axis."""
    array = np.asarray(array)
    if array.ndim == 2 and array.shape[0] <= MOST_CHANNELS < array.shape[1]:
        array = array.T
    if array.dtype.kind not in "fiu" or array.ndim not in (1, 2) or not 0 < (*array.shape, 1)[1] <= MOST_CHANNELS:
        raise UsageError(
            f"samples must be numbers shaped (count,) or (count, channels), not {array.dtype}{array.shape}"
        )
    return to_floats(array[:, None] if array.ndim == 1 else array)


def label_of(audio: AudioInput) -> str:
    return printable(fspath(audio)) if isinstance(audio, str | PathLike) else ARRAY_LABEL


def as_audio(audio: AudioInput, rate: int | None) -> Audio:
    if isinstance(audio, Carried):
        return Audio(lambda: Audio.of_bytes(audio.path, audio.read_bytes()).read())
    if isinstance(audio, Piped):
        return Audio.of_descriptor(printable(audio), audio.file.fileno())
    if isinstance(audio, str | PathLike):
        return Audio.of_file(Path(audio))
    return Audio.of_array(as_samples(audio), _required(rate))


def as_sample(audio: AudioInput, rate: int | None) -> Sample:
    """The bytes that the gallery keeps: a file as it is, an array as a WAV file, and of a huge one an excerpt."""
    label = printable(Path(audio).name) if isinstance(audio, str | PathLike) else f"{ARRAY_LABEL}.wav"
    if _size(audio) > LARGEST_KEPT:
        return Sample(label, wav_of(_excerpt(as_audio(audio, rate)), EXCERPT_RATE))
    if not isinstance(audio, str | PathLike):
        return Sample(label, wav_of(as_samples(audio), _required(rate)))
    return Sample(label, (audio if isinstance(audio, Carried | Piped) else Path(audio)).read_bytes())


def _size(audio: AudioInput) -> int:
    if isinstance(audio, Carried):
        return len(audio.read_bytes())
    if isinstance(audio, str | PathLike):
        return os.stat(audio.file.fileno() if isinstance(audio, Piped) else audio).st_size  # noqa: PTH116
    return np.asarray(audio).nbytes


def _excerpt(audio: Audio) -> Floats:
    """Evenly spaced blocks of those that have more in them than silence or steady noise."""
    kept: list[Floats] = []
    stride, lively = 1, (block for block in audio.read() if channels.parties(measure(*block)))
    for at, (rate, samples) in enumerate(lively):
        if at % stride == 0 and (not kept or samples.shape[1] == kept[0].shape[1]):
            kept.append(soxr.resample(samples, rate, EXCERPT_RATE))
        if sum(block.nbytes for block in kept) > LARGEST_EXCERPT:
            kept, stride = kept[::2], stride * 2
    return np.concatenate(kept or [np.empty((0, 1), np.float32)])


def _required(rate: int | None) -> int:
    if not rate or rate < 0:
        raise UsageError("an array of samples needs its `rate`")
    return round(rate)


def wav_of(samples: Floats, rate: int) -> bytes:
    from scipy.io import wavfile

    file = io.BytesIO()
    wavfile.write(file, rate, samples)
    return file.getvalue()
