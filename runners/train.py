"""Builds a background model from a folder per speaker."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from whovox.models import split_vq, transform
from whovox.models.background import save_arrays
from whovox.models.errors import WhovoxError
from whovox.models.speech import FRAME_S, Speech
from whovox.runners.assembly import Assembly
from whovox.runners.pipeline import Pipeline
from whovox.runners.progress import track
from whovox.stages.sources.files import Audio

LEAST_SPEAKERS = 10
SPLIT_VQ_FRAMES = 100_000


def train(
    pipeline: Pipeline, corpus: Mapping[str, Sequence[Path]], out: Path, cohort: int, cohort_s: float, seed: int
) -> Path:
    """Write the quantizers, the cohort and what the pipeline's scorers derive from it. Returns their folder."""
    assembly = Assembly(pipeline.changed({"background": out}), out / "no-gallery", training=True)
    background, random = assembly.context.background, np.random.default_rng(seed)
    speakers = [_hear(assembly, corpus[name]) for name in track(sorted(corpus), "Reading speakers")]
    speakers = [speech for speech in speakers if speech.seconds >= 2]
    if len(speakers) < LEAST_SPEAKERS:
        raise WhovoxError(f"training needs {LEAST_SPEAKERS} speakers with 2 s of speech, and found {len(speakers)}")
    shutil.rmtree(background.folder / "derived", ignore_errors=True)

    tables = transform.train([(speech.frames, speech.mask) for speech in speakers], background.wide)
    save_arrays(background.folder / "transform.npz", tables)
    if not background.wide and assembly.frames.columns == split_vq.COLUMNS:
        frames = np.concatenate([speech.frames for speech in speakers])
        save_arrays(background.folder / "split-vq.npz", split_vq.train(random.permutation(frames)[:SPLIT_VQ_FRAMES]))
    chosen = random.permutation(len(speakers))[:cohort]
    background.save_cohort([speakers[at][: round(cohort_s / FRAME_S)] for at in chosen])
    for scorer in assembly.scorers:
        scorer.prepare_background()
    return background.folder


def _hear(assembly: Assembly, paths: Sequence[Path]) -> Speech:
    streams = (Audio.of_file(path).streams(assembly.utterance(str(path))) for path in paths)
    return Speech.join([speech for each in streams for speech in assembly.hear(each, ("mfcc", "vad")).values()])
