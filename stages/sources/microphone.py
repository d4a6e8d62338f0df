"""A microphone, through PortAudio."""

import logging
import sys
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from queue import Empty, Full, Queue
from typing import Annotated, Any, NamedTuple

from whovox.bus.messages import AnyMessage, Open
from whovox.models.arrays import Floats
from whovox.models.errors import WhovoxError
from whovox.stages.base import option
from whovox.stages.sources.base import Source
from whovox.stages.sources.parties import Follower
from whovox.stages.sources.pcm import HIGHEST_RATE, LIVE_BLOCK_S, LOWEST_RATE, MOST_CHANNELS

HELD_S = 60  # of audio, while the stages are busy; then the device overflows
STALL_S = 2.0  # a device that gives nothing for this long has gone
RETRY_S = 1.0

log = logging.getLogger(__name__)


class Device(NamedTuple):
    source: str
    name: str
    system: str
    channels: int
    rate: int
    default: bool


def portaudio() -> Any:
    try:
        import sounddevice
    except OSError as error:
        command = "brew install portaudio" if sys.platform == "darwin" else "sudo apt install libportaudio2"
        raise WhovoxError(f"a microphone needs PortAudio, which is missing: run `{command}`") from error
    return sounddevice


def devices() -> list[Device]:
    audio = portaudio()
    return [
        Device(
            source=f"mic:{each['index']}",
            name=each["name"],
            system=audio.query_hostapis(each["hostapi"])["name"],
            channels=each["max_input_channels"],
            rate=round(each["default_samplerate"]),
            default=each["index"] == audio.default.device[0],
        )
        for each in audio.query_devices()
        if each["max_input_channels"]
    ]


class Heard(NamedTuple):
    samples: Floats
    at: float  # by the monotonic clock
    overflowed: bool


class Recording:
    """An open device. PortAudio's thread hands over each block and does nothing else."""

    def __init__(self, device: int | str | None, rate: int | None, channels: int) -> None:
        audio = portaudio()
        self._blocks: Queue[Heard] = Queue(round(HELD_S / LIVE_BLOCK_S))
        self._closed = False
        try:
            found = audio.query_devices(device, "input")
            self.name = f"{found['name']}, {audio.query_hostapis(found['hostapi'])['name']}"
            self.rate = rate or round(found["default_samplerate"])
            size = round(self.rate * LIVE_BLOCK_S)
            self._stream = audio.InputStream(self.rate, size, found["index"], channels, callback=self._hand_over)
            self._stream.start()
        except (audio.PortAudioError, ValueError) as error:
            cause = "there is no default microphone" if device is None and audio.default.device[0] < 0 else error
            raise WhovoxError(f"{cause}; `whovox devices` lists the inputs") from error

    def __iter__(self) -> Iterator[Heard]:
        """Ends when the device stops."""
        with suppress(Empty):
            while True:
                yield self._blocks.get(timeout=STALL_S)

    def close(self) -> None:
        self._closed = True
        self._stream.close()

    def _hand_over(self, samples: Floats, _count: int, _times: Any, status: Any) -> None:
        heard = Heard(samples.copy(), time.monotonic(), status.input_overflow)
        while not self._closed and threading.main_thread().is_alive():  # PortAudio waits for this call to close
            with suppress(Full):
                self._blocks.put(heard, timeout=0.1)
                break


class Microphone(Source):
    """`mic`, or `mic:DEVICE` with a number or part of a name from `whovox devices`."""

    class Config(Source.Config, frozen=True):
        rate: Annotated[
            Annotated[int, option("", ge=LOWEST_RATE, le=HIGHEST_RATE)] | None, option("if not the device's own")
        ] = None
        channel: Annotated[int, option("the device's channel to use, from 0", ge=0, lt=MOST_CHANNELS)] = 0

    config: Config

    def read(self) -> Generator[AnyMessage, None, None]:
        follower = Follower(Open(stream="0", format=self.format, source=self.location, live=True), self.config.channel)
        wanted = self.location.partition(":")[2] or None
        recording = self._open(int(wanted) if wanted and wanted.isdecimal() else wanted)
        wanted = recording.name if wanted and wanted.isdecimal() else wanted  # numbers change as devices come and go
        log.info("Listening to %s, at %d Hz", recording.name, recording.rate)
        heard_until, lost = time.monotonic(), None
        while True:
            with closing(recording):
                for samples, at, overflowed in recording:
                    if lost := lost or (overflowed and "the microphone overflowed"):
                        yield from follower.gap(max(0, at - LIVE_BLOCK_S - heard_until), lost)
                    yield from follower.feed(recording.rate, samples)
                    heard_until, lost = at, None
            if not lost:  # said at once, which also brings the verdict on what was being spoken
                lost, since, heard_until = "the microphone was away", heard_until, time.monotonic()
                yield from follower.gap(heard_until - since, "the microphone stopped; waiting for it to return")
            recording = self._reopen(wanted)

    def _open(self, device: int | str | None) -> Recording:
        return Recording(device, self.config.rate, self.config.channel + 1)

    def _reopen(self, device: str | None) -> Recording:
        audio = portaudio()
        while True:
            time.sleep(RETRY_S)
            with suppress(audio.PortAudioError):
                audio._terminate()  # PortAudio looks for devices only as it starts
            with suppress(audio.PortAudioError, WhovoxError):
                audio._initialize()
                return self._open(device)
