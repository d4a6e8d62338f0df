"""Audio in any container, as blocks of samples."""

import logging
from collections.abc import Iterator
from itertools import groupby
from typing import BinaryIO

import av
import numpy as np

from whovox.models.arrays import Floats
from whovox.models.errors import WhovoxError

BLOCK_S = 4.0

log = logging.getLogger(__name__)


def open_audio(file: BinaryIO) -> av.container.InputContainer:
    try:
        # A playlist in disguise must not make FFmpeg open other files or addresses.
        container = av.open(file, "r", options={"protocol_whitelist": "none"}, metadata_errors="ignore")
    except av.FFmpegError as error:
        raise WhovoxError("it is not audio in any format that whovox knows") from error
    if not container.streams.audio:
        container.close()
        raise WhovoxError("it has no audio in it")
    return container


def decode(file: BinaryIO, block_s: float = BLOCK_S) -> Iterator[tuple[int, Floats]]:
    """The rate and samples (count, channels) of each block. Joined recordings may change either on the way."""
    with open_audio(file) as container:
        for (_, channels, rate), frames in groupby(_frames(container), _layout):
            converter = av.AudioResampler("flt", frame_size=max(1, round(block_s * rate)))
            for frame in frames:
                yield from ((rate, _samples(block, channels)) for block in converter.resample(frame))
            yield from ((rate, _samples(block, channels)) for block in converter.resample(None))


def _layout(frame: av.AudioFrame) -> tuple[str, int, int]:
    return frame.format.name, frame.layout.nb_channels, frame.sample_rate


def _samples(frame: av.AudioFrame, channels: int) -> Floats:
    return frame.to_ndarray().astype(np.float32, copy=False).reshape(-1, channels)


def _frames(container: av.container.InputContainer) -> Iterator[av.AudioFrame]:
    """What can be decoded, so that a recording that was cut short or scratched is still of use."""
    good, faults = 0, []
    try:
        for packet in container.demux(container.streams.audio[0]):
            try:
                for frame in packet.decode():
                    good += 1
                    yield frame
            except av.FFmpegError as error:
                faults.append(error.strerror)
    except av.FFmpegError as error:
        faults.append(error.strerror)
    if len(faults) > good:
        raise WhovoxError(f"its audio cannot be decoded ({faults[0]})")
    if faults:
        log.warning("%s is damaged or cut short; using what could be decoded", container.name)
