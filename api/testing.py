"""A harness for stage authors: messages in, messages out, and a check of the stage contract.

with Harness("identify", "my_stage.py:MyScorer") as harness:
    harness.check()
"""

import tempfile
from collections.abc import Iterable, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, Self

import numpy as np
from msgspec.structs import replace

from whovox.bus.codec import decode, encode
from whovox.bus.messages import AnyMessage, Block, Close, Open, Segmented, Verdict
from whovox.runners.cli.demo import CLIPS, VOICES
from whovox.runners.session import Whovox
from whovox.stages.registry import SLOTS
from whovox.stages.sources.files import Audio

CONVERSATION = CLIPS / "conversation.opus"


class Harness:
    """One slot of a pipeline, filled with your stage, over a temporary gallery of the demo's two voices."""

    def __init__(self, slot: str, stage: str, pipeline: str | Path = "default", **options: Any) -> None:
        settings = {f"{slot}.{name}": value for name, value in {"use": stage, **options}.items()}
        self._slot, self._folder = slot, tempfile.TemporaryDirectory()
        self.vox = Whovox(Path(self._folder.name) / "gallery.db", pipeline, settings)
        for voice in VOICES:
            self.vox.enroll(voice, CLIPS / f"{voice}.opus")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.vox.close()
        self._folder.cleanup()

    def inputs(self, audio: str | Path = CONVERSATION, block_s: float = 1.0) -> list[AnyMessage]:
        """What the slots before this one make of a recording."""
        opening = Open(stream="0", format=self.vox.assembly.samples, source=str(audio))
        size = round(block_s * opening.format.rate)
        captured = (piece for message in Audio.of_file(audio).streams(opening) for piece in _cut(message, size))
        return self._through(SLOTS[1 : SLOTS.index(self._slot)], captured)

    def run(self, messages: Iterable[AnyMessage]) -> list[AnyMessage]:
        """What the stage gives, as the next process would receive it. Messages start with an Open."""
        return self._through([self._slot], messages)

    def verdicts(self, messages: Iterable[AnyMessage]) -> list[Verdict]:
        """What the stage and the slots after it make of the messages."""
        outputs = self._through(SLOTS[SLOTS.index(self._slot) :], messages)
        return [message for message in outputs if isinstance(message, Verdict)]

    def check(self, audio: str | Path = CONVERSATION) -> list[Verdict]:
        """Raise AssertionError if the stage breaks the contract on this recording; else return the verdicts."""
        opening, *body, close = inputs = self.inputs(audio)
        verdicts = self.verdicts(inputs)
        _require(bool(verdicts) and verdicts[-1].last, "no final verdict ends the last segment")
        recut = self.verdicts(self.inputs(audio, block_s=0.037))
        _require(_agree(verdicts, recut), "the verdicts depend on how the audio is cut into blocks")
        if SLOTS.index(self._slot) > SLOTS.index("vad"):
            segments = groupby(body, lambda message: message.segment if isinstance(message, Segmented) else None)
            alone = [verdict for _, each in segments for verdict in self.verdicts([opening, *each, close])]
            _require(_agree(verdicts, alone), "a verdict depends on an earlier segment")
        return verdicts

    def _through(self, slots: Sequence[str], messages: Iterable[AnyMessage]) -> list[AnyMessage]:
        for slot in slots:
            messages = [decode(encode(each), AnyMessage) for each in self.vox.assembly.chain([slot]).run(messages)]
        outputs = list(messages)
        for message in outputs:
            if isinstance(message, Close) and message.error:
                raise AssertionError(message.error)
        return outputs


def _cut(message: AnyMessage, size: int) -> list[AnyMessage]:
    if not isinstance(message, Block):
        return [message]
    starts = range(0, len(message.data), size)
    return [replace(message, offset=message.offset + at, data=message.data[at : at + size]) for at in starts]


def _agree(ours: list[Verdict], theirs: list[Verdict]) -> bool:
    """Scores may differ by the rounding of float32 sums."""
    outcomes = [[(each.start, each.end, each.status, each.speaker) for each in side] for side in (ours, theirs)]
    first, second = ([candidate.score for each in side for candidate in each.candidates] for side in (ours, theirs))
    return outcomes[0] == outcomes[1] and len(first) == len(second) and np.allclose(first, second, atol=1e-3)


def _require(holds: bool, fault: str) -> None:
    if not holds:
        raise AssertionError(fault)
