"""How much of a conversation gets the right label, when people answer each other without a pause.

python benchmarks/conversations.py [--shared FOLDER] [--corpus FOLDER] [--pipeline NAME] [--set OPTION=VALUE]

Each conversation splices turns of 2 to 8 s from four enrolled readers and a stranger. A moment of speech is right if
a final verdict covers it and names its reader, or says `unknown` of the stranger. Exits with 1 if under 90% is right
on the enrolment chapter.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
from common import RATE, head, row, with_shared

from whovox import Whovox

HOP = 160  # samples to a reference frame
PARTY = 5  # the last of them is the stranger
STRANGER, NO_LABEL = "(stranger)", "(none)"
TARGET = 0.9


class Conversation(NamedTuple):
    members: list[Path]
    samples: np.ndarray
    labels: np.ndarray  # for each frame
    spoken: np.ndarray


def read(reader: Path, recording: str) -> tuple[np.ndarray, np.ndarray]:
    """Samples, and which of their frames are speech: those within 30 dB of the recording's loud ones."""
    samples = soundfile.read(next(reader.glob(f"{recording}.*")), dtype="float32")[0]
    frames = samples[: len(samples) // HOP * HOP].reshape(-1, HOP)
    power = (frames**2).mean(axis=1)
    return frames.ravel(), power > np.percentile(power, 95) / 1000


def readers(corpus: Path) -> list[Path]:
    return sorted(path for path in corpus.iterdir() if path.is_dir())


def conversations(corpus: Path, recording: str) -> Iterator[Conversation]:
    """Every reader is in one conversation, and no audio is used twice."""
    rng, everyone = np.random.default_rng(0), readers(corpus)
    for group in rng.permutation(len(everyone))[: len(everyone) // PARTY * PARTY].reshape(-1, PARTY):
        party = [everyone[at] for at in group]
        left = {reader: read(reader, recording) for reader in party}
        turns, speaker = [], None
        while others := [reader for reader in party if reader != speaker and len(left[reader][1]) >= 200]:
            speaker = others[rng.integers(len(others))]
            (samples, spoken), frames = left[speaker], int(rng.integers(200, 801))
            left[speaker] = samples[frames * HOP :], spoken[frames:]
            label = STRANGER if speaker == party[-1] else speaker.name
            turns.append((samples[: frames * HOP], np.full(len(spoken[:frames]), label), spoken[:frames]))
        yield Conversation(party[:-1], *map(np.concatenate, zip(*turns, strict=True)))


@contextmanager
def enrolled(members: Sequence[Path], pipeline: str, settings: Sequence[str]) -> Iterator[Whovox]:
    with tempfile.TemporaryDirectory() as folder, Whovox(Path(folder, "gallery.db"), pipeline, settings) as whovox:
        for member in members:
            whovox.enroll(member.name, next(member.glob("enroll.*")))
        yield whovox


def measure(corpus: Path, recording: str, pipeline: str = "default", settings: Sequence[str] = ()) -> dict[str, float]:
    """Shares of speech time."""
    truth, said = [], []
    for members, samples, labels, spoken in conversations(corpus, recording):
        answers = np.full(len(labels), NO_LABEL, object)
        with enrolled(members, pipeline, settings) as whovox:
            for verdict in whovox.run(samples, RATE):
                if verdict.status in ("identified", "unknown"):
                    answers[round(verdict.start * 100) : round(verdict.end * 100)] = verdict.speaker or STRANGER
        truth += labels[spoken].tolist()
        said += answers[spoken].tolist()
    right = np.equal(truth, said)
    unknown, unlabelled = np.equal(said, STRANGER), np.equal(said, NO_LABEL)
    return {
        "right": right.mean(),
        "member called unknown": (unknown & ~right).mean(),
        "wrong name": (~right & ~unknown & ~unlabelled).mean(),
        "no label": unlabelled.mean(),
    }


def split_monologues(corpus: Path, pipeline: str = "default", settings: Sequence[str] = ()) -> float:
    """The share of one reader's segments that come out as more than one turn; half of the readers are enrolled."""
    with enrolled(readers(corpus)[::2], pipeline, settings) as whovox:
        runs = [list(whovox.run(read(reader, "cross")[0], RATE)) for reader in readers(corpus)]
    split = sum(len({verdict.segment for verdict in run if not verdict.last}) for run in runs)
    return split / sum(verdict.last for run in runs for verdict in run)


def with_corpus(description: str) -> argparse.ArgumentParser:
    parser = with_shared(description)
    parser.add_argument("--corpus", type=Path, help="a folder per reader, with enroll, same and cross recordings")
    parser.add_argument("--set", action="append", default=[], dest="settings", metavar="SLOT.OPTION=VALUE")
    return parser


if __name__ == "__main__":
    parser = with_corpus(__doc__)
    parser.add_argument("--pipeline", default="default")
    arguments = parser.parse_args()
    corpus, chosen = arguments.corpus or arguments.shared / "speech" / "eval", (arguments.pipeline, arguments.settings)
    results = {"enrolment": measure(corpus, "same", *chosen), "another": measure(corpus, "cross", *chosen)}
    head("chapter", *results["enrolment"])
    for chapter, shares in results.items():
        row(chapter, *(f"{share:.1%}" for share in shares.values()))
    print(f"\nSegments of one reader that were split: {split_monologues(corpus, *chosen):.1%}")
    sys.exit(int(results["enrolment"]["right"] < TARGET))
