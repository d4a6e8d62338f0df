"""A folder per speaker, read for training or calibrating: who is held out, and what a pipeline hears of them."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import soxr

from whovox.models.arrays import Floats
from whovox.models.errors import WhovoxError
from whovox.models.fbank import RATE
from whovox.models.speech import FRAME_S, Speech
from whovox.runners.assembly import TERMINAL, Assembly
from whovox.stages.sources.files import Audio, blame

Corpus = Mapping[str, Sequence[Path]]

HELD_SINGLES = 54
MOST_HELD_SEVERALS = 100


def hold_out(corpus: Corpus) -> tuple[Corpus, Corpus]:
    """Speakers to learn from, and speakers to calibrate on. Those with several recordings go mostly to the latter."""
    several = [name for name in sorted(corpus) if len(corpus[name]) > 1]
    single = [name for name in sorted(corpus) if len(corpus[name]) == 1]
    held = [name for at, name in enumerate(several) if at % 3][:MOST_HELD_SEVERALS]
    held += single[:: max(3, len(single) // HELD_SINGLES)]
    return {name: corpus[name] for name in sorted(corpus) if name not in held}, {name: corpus[name] for name in held}


def read(path: Path, seconds: float = np.inf) -> Floats:
    """The start of a recording's first party, at 16 kHz."""
    blocks, rate, size = [np.empty(0, np.float32)], RATE, 0
    try:
        parties, decoded = Audio.of_file(path).parties()
        for rate, samples in decoded:
            blocks.append(samples[:, min(*parties, samples.shape[1] - 1)])
            if (size := size + len(samples)) >= seconds * rate:
                break
        if not np.isfinite(joined := np.concatenate(blocks)).all():
            raise WhovoxError("it has NaN or infinite samples")
    except (WhovoxError, OSError) as fault:
        raise WhovoxError(blame(str(path), fault)) from fault
    return joined if rate == RATE else soxr.resample(joined, rate, RATE)


def sessions(paths: Sequence[Path], least_s: float, most_s: float) -> Iterator[Floats]:
    """A speaker's recordings, with short ones strung together. What is left over counts only if it is all there is."""
    held, any_yet = np.empty(0, np.float32), False
    for path in paths:
        if len(held := np.concatenate([held, read(path, most_s)])) >= least_s * RATE:
            yield held[: round(most_s * RATE)]
            held, any_yet = held[:0], True
    if not any_yet:
        yield held


def hear(assembly: Assembly, samples: Floats, slots: Sequence[str] = TERMINAL) -> Speech:
    streams = Audio.of_array(samples[:, None], RATE).streams(assembly.utterance())
    return assembly.hear(streams, slots)[0]


def opening_words(assembly: Assembly, paths: Sequence[Path], seconds: float, slots: Sequence[str] = TERMINAL) -> Speech:
    """A speaker's first `seconds`, long pauses aside."""
    return hear(assembly, next(sessions(paths, seconds, 1.5 * seconds)), slots)[: round(seconds / FRAME_S)]
