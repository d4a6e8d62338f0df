"""Builds a background model from a folder per speaker."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from whovox.models import split_vq, transform
from whovox.models.background import Background, save_arrays
from whovox.models.errors import UsageError, WhovoxError
from whovox.models.speech import Speech
from whovox.models.training import corpus as voices
from whovox.models.training import sounds
from whovox.runners import material
from whovox.runners.assembly import Assembly
from whovox.runners.calibrate import calibrate
from whovox.runners.material import Corpus
from whovox.runners.pipeline import Pipeline
from whovox.runners.progress import track

LEAST_SPEAKERS = 10
SPLIT_VQ_FRAMES = 100_000
ROOMS = 3000


class Recipe(NamedTuple):
    cohort: int
    cohort_s: float
    steps: int  # of the encoder's training; 0 for no encoder
    noises: Sequence[Path]
    rooms: Sequence[Path]
    seed: int


def train(pipeline: Pipeline, corpus: Corpus, out: Path, recipe: Recipe) -> Path:
    """Write the front end's folder under `out`, and return it. Quantizers and an encoder that are there are kept."""
    pipeline = pipeline.changed({"background": out})
    assembly = Assembly(pipeline, out / "no-gallery", training=True)
    background, rng = assembly.context.background, np.random.default_rng(recipe.seed)
    encoder = background.folder / "encoder.onnx"
    if wants_encoder := background.wide and recipe.steps and not encoder.exists():
        try:
            from whovox.models.training import fit  # noqa: F401  (fail before the long work, not after it)
        except ImportError as error:
            raise UsageError('the encoder needs PyTorch: `pip install ".[train]"`, or go without: --steps 0') from error
    calibrated = pipeline.filled("decide").use == "calibrated"
    known, held = material.hold_out(corpus) if calibrated else (corpus, {})
    names = track(sorted(known), "Reading speakers")
    speakers = [material.opening_words(assembly, known[name], recipe.cohort_s, ("mfcc", "vad")) for name in names]
    speakers = [speech for speech in speakers if speech.seconds >= 1.5]
    if len(speakers) < LEAST_SPEAKERS:
        besides = f" besides the {len(held)} held out for calibration" * calibrated
        raise WhovoxError(f"training needs {LEAST_SPEAKERS} speakers{besides}, and found {len(speakers)} with speech")

    if not (path := background.folder / "transform.npz").exists():
        save_arrays(path, transform.train([(speech.frames, speech.mask) for speech in speakers], background.wide))
    path = background.folder / "split-vq.npz"
    if not background.wide and assembly.frames.columns == split_vq.COLUMNS and not path.exists():
        frames = np.concatenate([speech.frames for speech in speakers])
        save_arrays(path, split_vq.train(rng.permutation(frames)[:SPLIT_VQ_FRAMES]))
    if wants_encoder:
        _train_encoder(background, known, recipe, encoder)
    shutil.rmtree(background.folder / "derived", ignore_errors=True)
    for stale in background.folder.glob("calibration-*.json"):
        stale.unlink()
    background.save_cohort([speakers[at] for at in rng.permutation(_most_varied(speakers, recipe.cohort))])
    for scorer in assembly.scorers:
        for view in scorer.views:
            view.prepare_background()
    if calibrated:
        calibrate(pipeline, held, out)
    return background.folder


def _most_varied(speakers: Sequence[Speech], count: int) -> list[int]:
    """Farthest-point sampling of average spectra, so that the cohort spans many voices and microphones."""
    averages = np.array([speech.vectors("static").mean(axis=0) for speech in speakers])
    averages /= averages.std(axis=0)
    chosen, gaps = [0], np.full(len(speakers), np.inf)
    while len(chosen) < min(count, len(speakers)):
        gaps = np.minimum(gaps, np.linalg.norm(averages - averages[chosen[-1]], axis=1))
        chosen.append(int(gaps.argmax()))
    return chosen


def _train_encoder(background: Background, corpus: Corpus, recipe: Recipe, path: Path) -> None:
    from whovox.models.training.fit import FRAMES, Training

    rng, measured = np.random.default_rng(recipe.seed), [material.read(each) for each in recipe.rooms]
    rooms = [sounds.room(measured, rng) for _ in range(ROOMS)]
    noises = voices.noises([material.read(each) for each in recipe.noises], rooms, rng)
    takes = []
    for name in track(sorted(corpus), "Making voices"):
        samples = np.concatenate([voices.without_pauses(material.read(each)) for each in corpus[name]])
        takes += [voices.takes(sounds.at_speed(samples, speed), rooms, rng) for speed in voices.SPEEDS]
    training = Training(
        [each for each in takes if each.shape[1] > FRAMES], noises, background.codec("transform"), recipe.seed
    )
    for _ in track(training.run(recipe.steps), "Training the encoder", recipe.steps):
        pass
    training.export(path)
