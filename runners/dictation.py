"""Recording someone's speech to enrol, with a level meter, until there is enough."""

import io
import itertools
import logging
import sys
from collections.abc import Iterator

import numpy as np
from tqdm import tqdm

from whovox.bus.messages import AnyMessage, Block, Close, Gap
from whovox.models.arrays import Floats
from whovox.models.errors import WhovoxError
from whovox.models.speech import FRAME_S
from whovox.runners.assembly import Assembly
from whovox.runners.inputs import Piped, wav_of
from whovox.runners.interrupts import Interrupts

ENOUGH_S = 20.0  # of speech
PATIENCE_S = 30.0  # without any
METER_DB, METER_CELLS = 60, 20
CLIPPING = 0.99

log = logging.getLogger(__name__)


def record(assembly: Assembly, location: str) -> Piped:
    """What a live source gives, as a recording. Ctrl-C ends it early and keeps what there is."""
    pieces: list[Floats] = [np.empty(0, np.float32)]
    with Interrupts() as interrupts:
        for message in until_enough(assembly, interrupts.until_requested(assembly.source(location).read())):
            if isinstance(message, Block):
                pieces.append(message.data)
            elif isinstance(message, Gap):
                log.warning("%.1f s of audio were lost: %s", message.end - message.start, message.cause)
            elif isinstance(message, Close) and message.error:
                raise WhovoxError(message.error)
    return Piped(location).drain(io.BytesIO(wav_of(np.concatenate(pieces), assembly.samples.rate)))


def until_enough(assembly: Assembly, messages: Iterator[AnyMessage]) -> Iterator[AnyMessage]:
    """One stream of samples, closed once it has had enough speech, or none for a long while."""
    chain, speech_s, quiet_s = assembly.chain(("mfcc", "vad")), 0.0, 0.0
    layout = "{desc} {percentage:3.0f}%|{bar:20}| {n:.0f} of {total:.0f} s of speech"
    opening = list(itertools.islice(messages, 1))  # nobody is asked to speak before the device is open
    log.info("Speak as you usually do, until the bar is full; Ctrl-C stops sooner")
    interval = 0.1 if sys.stderr.isatty() else 2
    with tqdm(total=ENOUGH_S, bar_format=layout, mininterval=interval, miniters=0) as bar:
        for message in itertools.chain(opening, messages):
            yield message
            marks = [each.speech for each in chain.feed(message) if isinstance(each, Block) and each.speech is not None]
            if isinstance(message, Block):
                heard_s = sum(int(speech.sum()) for speech in marks) * FRAME_S
                speech_s += heard_s
                quiet_s = 0 if heard_s else quiet_s + len(message.data) / assembly.samples.rate
                bar.set_description_str(meter(message.data), refresh=False)
                bar.update(min(speech_s, ENOUGH_S) - bar.n)
            if speech_s >= ENOUGH_S or quiet_s >= PATIENCE_S:
                yield Close(stream=message.stream)
                return


def meter(samples: Floats) -> str:
    peak = float(np.abs(samples).max(initial=10 ** (-METER_DB / 20)))
    level_db = min(0, 20 * np.log10(peak))
    cells = "#" * round(METER_CELLS * (1 + level_db / METER_DB))
    return f"Level [{cells:<{METER_CELLS}}] {'too loud' if peak > CLIPPING else f'{level_db:5.0f} dB'}"
