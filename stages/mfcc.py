"""The mfcc slot: samples to frames of cepstra."""

from collections.abc import Iterator
from typing import Annotated, Literal

import numpy as np

from whovox.bus.messages import Block, Format
from whovox.models import etsi, fbank
from whovox.models.arrays import Floats
from whovox.stages.base import Stage, option


class FrontEnd(Stage):
    """Frames a stream, whatever blocks it comes in. Frame k starts at sample k * hop."""

    takes, gives = ("samples",), "frames"
    lookback = 0  # samples before a frame that `analyse` needs
    length: int

    def setup(self) -> None:
        self._held: Floats = np.zeros(self.lookback, np.float32)
        self._offset: int | None = None

    def condition(self, samples: Floats) -> Floats:
        return samples

    def analyse(self, signal: Floats) -> tuple[Floats, Floats]:
        """The frames that fit in `signal`, and the power of each."""
        raise NotImplementedError

    def process(self, block: Block) -> Iterator[Block]:
        hop, samples = self.output.hop, block.data
        if self._offset is None:
            samples = samples[-block.offset % hop :]
            if len(samples):
                self._offset = -(-block.offset // hop)
        if self._offset is None or not len(samples):
            return
        self._held = np.concatenate([self._held, self.condition(samples)])
        if len(self._held) >= self.length + self.lookback:
            frames, power = self.analyse(self._held)
            yield Block(stream=block.stream, offset=self._offset, data=frames, power=power)
            self._offset += len(frames)
            self._held = self._held[len(frames) * hop :]


class Wide(FrontEnd):
    """Kaldi's 80 log-mel bands at 16 kHz, as their cepstra."""

    class Config(Stage.Config, frozen=True):
        rate: Annotated[Literal[16_000], option("samples a second")] = 16_000
        frame_ms: Annotated[int, option("frame length", ge=20, le=64)] = 25
        cepstra: Annotated[int, option("columns, from c0; log-mel needs all 80", ge=20, le=80)] = 80

    config: Config
    # Power is taken where every channel has speech: above rumble, and below the telephone's limit.
    _SPEECH_BANDS = slice(*np.searchsorted(fbank.CENTRES_HZ, (150, 3800)))
    _FULL_SCALE_DB = 10 * np.log10(fbank.FULL_SCALE**2 * fbank.LENGTH * 256)

    def setup(self) -> None:
        super().setup()
        self.length = self.config.frame_ms * fbank.RATE // 1000
        name = "wide" if self.config == self.Config() else f"wide-{self.config.frame_ms}ms-{self.config.cepstra}"
        self.output = Format("frames", fbank.RATE, fbank.HOP, self.config.cepstra, name)

    def analyse(self, signal: Floats) -> tuple[Floats, Floats]:
        bands = fbank.log_mel(signal, self.length)
        power = 10 * np.log10(np.exp(bands[:, self._SPEECH_BANDS]).sum(axis=1)) - self._FULL_SCALE_DB
        return fbank.to_cepstra(bands)[:, : self.config.cepstra], power.astype(np.float32)


class Etsi(FrontEnd):
    """ETSI ES 201 108: c1..c12, c0 and log energy."""

    class Config(Stage.Config, frozen=True):
        rate: Annotated[Literal[8_000, 11_000, 16_000], option("samples a second")] = 8_000
        frame_ms: Annotated[int | None, option("frame length, if not the standard's")] = None
        cepstra: Annotated[int, option("cepstra after c0", ge=2, le=22)] = 12

        def __post_init__(self) -> None:
            if self.frame_ms is not None and not 10 <= self.frame_ms <= 64:
                raise ValueError("frame_ms must lie between 10 and 64")

    config: Config
    lookback = 1

    def setup(self) -> None:
        super().setup()
        rate, cepstra = self.config.rate, self.config.cepstra
        standard, hop = etsi.FRAMING[rate]
        self.length = self.config.frame_ms * rate // 1000 if self.config.frame_ms else standard
        variant = "" if (self.length, cepstra) == (standard, 12) else f"-{self.length * 1000 // rate}ms-{cepstra}"
        self.output = Format("frames", rate, hop, cepstra + 2, f"etsi-{rate // 1000}k{variant}")
        self._filter_state: Floats = np.zeros(1)

    def prepare(self) -> None:
        etsi.remove_offset(np.zeros(1), np.zeros(1))

    def condition(self, samples: Floats) -> Floats:
        filtered, self._filter_state = etsi.remove_offset(samples, self._filter_state)
        return filtered

    def analyse(self, signal: Floats) -> tuple[Floats, Floats]:
        return etsi.analyse(signal, self.config.rate, self.length, self.config.cepstra)
