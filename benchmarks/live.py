"""Following a live stream: how soon the first right verdict comes, and what `neural` costs beside sherpa-onnx.

python benchmarks/live.py [--shared FOLDER] [--corpus FOLDER] [--only first|follow] [--conversations N]

Audio is fed in small blocks as fast as it is taken, and time is counted in audio and in CPU, so the machine's load
hardly matters. Needs sherpa-onnx and models/campplus.onnx in the shared folder. Exits with 1 if a target is missed.
"""

import sys
import time
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from common import RATE, head, row
from conversations import HOP, STRANGER, Conversation, conversations, enrolled, read, readers, with_corpus
from peer import sherpa
from threadpoolctl import threadpool_limits

from whovox import Whovox
from whovox.stages.sources.pcm import LIVE_BLOCK_S

PIECE, TICK, WINDOW = RATE // 10, RATE // 2, 3 * RATE
GALLERY = 30
PATIENCE = 6 * RATE
SHERPA_THRESHOLD = 0.6  # that of its own example
TARGET_S, TARGET_RATIO = 1.5, 2


class Following(NamedTuple):
    cpu_ms: float  # for each second of audio
    right: float  # the share of the time, around speech, at which the latest verdict is right
    right_on_ticks: float  # the same, only at the instants when sherpa-onnx has just given a verdict


def first_verdicts(corpus: Path, recording: str, pipeline: str = "default", settings: Sequence[str] = ()) -> np.ndarray:
    """For each member, the seconds from the start of speech to a verdict with their name; infinite after 6."""
    delays, everyone = [], readers(corpus)
    for members in (everyone[at : at + GALLERY] for at in range(0, len(everyone), GALLERY)):
        with enrolled(members, pipeline, settings) as whovox:
            delays += [_first_verdict(whovox, member.name, *read(member, recording)) for member in members]
    return np.array(delays)


def _first_verdict(whovox: Whovox, name: str, samples: np.ndarray, spoken: np.ndarray) -> float:
    # A second or so of hiss at the level of the pauses comes first, so that speech starts anywhere in a block.
    rng, level = np.random.default_rng(spoken.sum()), np.percentile(samples.reshape(-1, HOP).std(axis=1), 10)
    lead = rng.normal(0, level, RATE + rng.integers(RATE // 2)).astype(np.float32)
    audio = np.concatenate([lead, samples[spoken.argmax() * HOP :][:PATIENCE]])
    listener, block = whovox.listener(RATE), round(LIVE_BLOCK_S * RATE)
    for stop in range(block, len(audio), block):
        began = time.process_time()
        if any(verdict.speaker == name for verdict in listener.feed(audio[stop - block : stop])):
            return (stop - len(lead)) / RATE + time.process_time() - began
    return np.inf


def follow_with_whovox(talks: Sequence[Conversation], pipeline: str, settings: Sequence[str] = ()) -> Following:
    """The whole pipeline, terminal and final verdicts included."""

    def labels(talk: Conversation) -> Iterator[str]:
        with enrolled(talk.members, pipeline, settings) as whovox:
            listener, latest = whovox.listener(RATE), STRANGER
            yield latest
            for stop in range(PIECE, len(talk.samples) + 1, PIECE):
                for verdict in listener.feed(talk.samples[stop - PIECE : stop]):
                    latest = verdict.speaker or STRANGER
                yield latest
            listener.close()

    return _scored(talks, map(labels, talks))


def follow_with_sherpa(talks: Sequence[Conversation], model: Path) -> Following:
    """An embedding of the last 3 s, every half second."""
    embed = sherpa(model)

    def labels(talk: Conversation) -> Iterator[str]:
        gallery = np.array([embed(read(member, "enroll")[0]) for member in talk.members])
        yield (latest := STRANGER)
        for stop in range(PIECE, len(talk.samples) + 1, PIECE):
            if stop % TICK == 0:
                cosines = gallery @ embed(talk.samples[max(0, stop - WINDOW) : stop])
                latest = talk.members[cosines.argmax()].name if cosines.max() >= SHERPA_THRESHOLD else STRANGER
            yield latest

    return _scored(talks, map(labels, talks))


def _scored(talks: Sequence[Conversation], followers: Iterator[Iterator[str]]) -> Following:
    """A follower gives a label once it has enrolled, which is not timed, and then one for every tenth of a second."""
    cpu_s, checks, piece, tick = 0.0, [], PIECE // HOP, TICK // HOP
    for talk, labels in zip(talks, followers, strict=True):
        next(labels)
        began = time.process_time()
        said = list(labels)
        cpu_s += time.process_time() - began
        for stop, label in zip(range(piece, len(talk.labels) + 1, piece), said, strict=True):
            if talk.spoken[max(0, stop - tick) : stop].any():
                checks.append((label == talk.labels[stop - 1], stop % tick == 0))
    right, on_tick = np.transpose(checks)
    return Following(
        1000 * cpu_s * RATE / sum(len(talk.samples) for talk in talks), right.mean(), right[on_tick].mean()
    )


def report_first(corpus: Path, settings: list[str]) -> bool:
    head("chapter", "median first right verdict", "within 3 s")
    medians = []
    for chapter, recording in (("enrolment", "same"), ("another", "cross")):
        delays = first_verdicts(corpus, recording, settings=settings)
        medians.append(np.median(delays))
        row(chapter, f"{medians[-1]:.2f} s", f"{np.mean(delays <= 3):.0%}")
    return bool(medians[0] <= TARGET_S)


def report_following(corpus: Path, count: int, model: Path, settings: list[str]) -> bool:
    talks = list(islice(conversations(corpus, "cross"), count))
    results = {
        "sherpa-onnx": follow_with_sherpa(talks, model),
        "neural": follow_with_whovox(talks, "neural", [f"identify.model={model}", *settings]),
        "default": follow_with_whovox(talks, "default", settings),
    }
    head("system", "CPU for a second of audio", "time labelled right", "just after sherpa-onnx's verdicts")
    for name, (cpu_ms, *shares) in results.items():
        row(name, f"{cpu_ms:.1f} ms", *(f"{share:.1%}" for share in shares))
    peer, ours = results["sherpa-onnx"], results["neural"]
    return peer.cpu_ms >= TARGET_RATIO * ours.cpu_ms and ours.right >= peer.right


if __name__ == "__main__":
    parser = with_corpus(__doc__)
    parser.add_argument("--only", choices=["first", "follow"])
    parser.add_argument("--conversations", type=int, default=3)
    arguments = parser.parse_args()
    corpus = arguments.corpus or arguments.shared / "speech" / "eval"
    model = arguments.shared / "models" / "campplus.onnx"
    count, settings = arguments.conversations, arguments.settings
    with threadpool_limits(1):
        quick = arguments.only == "follow" or report_first(corpus, settings)
        print()
        cheap = arguments.only == "first" or report_following(corpus, count, model, settings)
    sys.exit(int(not (quick and cheap)))
