"""Audio in any container, as blocks of samples."""

import logging
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import av

from whovox.models.arrays import Floats
from whovox.models.errors import WhovoxError
from whovox.stages.sources.pcm import BLOCK_S, MOST_CHANNELS, Gatherer, check_rate, to_floats

HEAD = 12  # the bytes that tell a WAV, its byte order and the length it claims
UNKNOWN_LENGTH = 0x7FFF0000  # programs that stream a WAV claim about 2 or 4 GB, and may go on beyond that

log = logging.getLogger(__name__)


def open_audio(file: Any, head: bytes, live: bool = False) -> av.container.InputContainer:
    """`file` has `read` and perhaps `seek`, and begins with `head`."""
    options = {"protocol_whitelist": "none"}  # a playlist in disguise must not open other files or addresses
    if is_wav := head[8:12] == b"WAVE":
        # FFmpeg would otherwise study seconds of samples first, and read a tenth of a second at a time.
        options |= {"max_probe_packets": "0", "analyzeduration": "1"} | ({} if live else {"max_size": "16384"})
        if head.startswith(b"RIFF") and int.from_bytes(head[4:8], "little") >= UNKNOWN_LENGTH:
            options["ignore_length"] = "1"
    try:
        container = av.open(file, "r", "wav" if is_wav else None, container_options=options, metadata_errors="ignore")
    except av.FFmpegError as error:
        cause = (
            "its WAV header is damaged or cut short" if is_wav else "it is not audio in any format that whovox knows"
        )
        raise WhovoxError(cause) from error
    if not container.streams.audio:
        container.close()
        raise WhovoxError("it has no audio in it")
    assert isinstance(container, av.container.InputContainer)
    return container


def decode(file: Any, head: bytes, name: str, block_s: float = BLOCK_S) -> Iterator[tuple[int, Floats]]:
    """The rate and samples (count, channels) of each block. Joined recordings may change either on the way."""
    with open_audio(file, head, live=block_s < BLOCK_S) as container:
        decoder = _decoder(container.streams.audio[0], big_endian=head.startswith(b"RIFX"))
        for (rate, channels), frames in groupby(_frames(container, decoder, name), _layout):
            check_rate(rate)
            if channels > MOST_CHANNELS:
                raise WhovoxError(f"it has {channels} channels, and whovox takes {MOST_CHANNELS}")
            gatherer = Gatherer(rate, block_s)
            for frame in frames:
                samples = to_floats(frame.to_ndarray().T).reshape(-1, channels)
                yield from ((rate, block) for block in gatherer.add(samples))
            yield from ((rate, block) for block in gatherer.rest())


def _layout(frame: av.AudioFrame) -> tuple[int, int]:
    return frame.sample_rate, frame.layout.nb_channels


def _decoder(stream: av.AudioStream, big_endian: bool) -> Any:
    given = stream.codec_context
    if given is None or given.name.startswith("pcm_s64"):
        raise WhovoxError("its audio is in an encoding that whovox does not know")
    if not big_endian or not given.name.endswith("le"):
        return given
    # FFmpeg reads a big-endian WAV's header rightly, and then its samples as little-endian.
    swapped: Any = av.CodecContext.create(given.name.removesuffix("le") + "be", "r")
    swapped.sample_rate, swapped.layout = given.sample_rate, given.layout
    return swapped


def _frames(container: av.container.InputContainer, decoder: Any, name: str) -> Iterator[av.AudioFrame]:
    """What can be decoded, so that a recording that was cut short or scratched is still of use."""
    good, bad, cause = 0, 0, None
    try:
        for packet in container.demux(container.streams.audio[0]):
            try:
                for frame in decoder.decode(packet):
                    good += 1
                    yield frame
            except av.FFmpegError as error:
                bad, cause = bad + 1, cause or error.strerror
    except av.FFmpegError as error:
        bad, cause = bad + 1, cause or error.strerror
    if bad > good:
        raise WhovoxError(f"its audio cannot be decoded ({cause})")
    if bad:
        log.warning("%s is damaged or cut short; using what could be decoded", name)
