"""Repeats the experiments of the two papers through whovox's own stages, and prints the tables of docs/papers.md.

python benchmarks/papers.py 1|2|3 [--shared FOLDER] [--jobs N]
"""

import random
import tempfile
import time
from pathlib import Path

import numpy as np
from common import head, longest_recordings, row, with_shared

from whovox.models import transform
from whovox.models.background import save_arrays
from whovox.models.speech import FRAME_S, Speech
from whovox.runners.assembly import Assembly
from whovox.runners.evaluation import Clip, Estimate, Protocol, Workers, draw_trials, evaluate
from whovox.runners.evaluation.hearing import streams
from whovox.runners.pipeline import Pipeline
from whovox.runners.progress import track

Clips = dict[str, list[Clip]]


def quantization(speech: Path, workers: Workers) -> None:
    """The EMD paper's table 1: closed-set error at 16 kHz, with and without split VQ."""
    enrolments, tests = readers(speech, "enroll", 25, 1), readers(speech, "cross", 5, 6)
    protocol = Protocol(enrolments, draw_trials(enrolments, tests, in_set=len(enrolments)))
    systems = {"GMM-64": ("gmm", "mixtures=64"), "VQ-256": ("vq", "centroids=256"), "EMD-256": ("emd", "centroids=256")}
    head(f"error in {len(protocol.trials)} tests, %", "not quantized", "quantized", "difference")
    for name, (use, size) in systems.items():
        settings = ["mfcc.rate=16000", f"identify.use={use}", f"identify.{size}"]
        plain, coded = (
            evaluate(protocol, "paper-emd", [*settings, f"quantize.use={quantizer}"], workers)
            for quantizer in ("none", "split-vq")
        )
        row(name, *(percent(each["top1_error"]) for each in (plain.metrics(), coded.metrics(), coded.minus(plain))))


def candidate_lists(speech: Path, workers: Workers) -> None:
    """The EMD paper's tables 2 and 3: 400 speakers at 8 kHz, and the N-best rule on lists of candidates."""
    recordings = longest_recordings(speech, 400)
    enrolments = {name: pieces(clip.path, 30, 1) for name, clip in recordings.items()}
    tests = {name: pieces(clip.path, (min(clip.end, 54) - 30) / 6, 6, 30) for name, clip in recordings.items()}
    lists = {str(size): draw_trials(enrolments, tests, list_size=size, condition=str(size)) for size in (1, 2, 5)}
    protocol = Protocol(enrolments, [trial for trials in lists.values() for trial in trials])
    systems = {"EMD-64": ("emd", "centroids=64"), "GMM-32": ("gmm", "mixtures=32"), "VQ-128": ("vq", "centroids=128")}
    results = {}
    head(f"{len(lists['1'])} trials a row, %", "list", "ICR", "less EMD's", "FAR", "FRR", "RER", "EER of the score")
    for name, (use, size) in systems.items():
        settings = ["quantize.use=none", f"identify.use={use}", f"identify.{size}"]
        began = time.process_time()
        results[name] = evaluate(protocol, "paper-emd", settings, workers), time.process_time() - began
        for condition in lists:
            result, emd = (results[each][0].only(condition) for each in (name, "EMD-64"))
            figures, gain = result.metrics(), "" if name == "EMD-64" else percent(result.minus(emd)["icr"], 2)
            rest = (f"{100 * figures[key].value:.2f}" for key in ("far", "frr", "rer", "eer"))
            row(name, condition, percent(figures["icr"], 2), gain, *rest)
    print()
    for name, (result, cpu_s) in results.items():
        print(f"{name}: enrolment {result.enrol_s:.0f} s, all trials {result.test_s:.0f} s (CPU here {cpu_s:.0f} s)")


def sparse_enrolment(speech: Path, workers: Workers) -> None:
    """The TDBU-TTH paper's table 1 and figure 2, and the grouped method beside the literal one."""
    enrolments = readers(speech, "enroll", 5, 1)
    tests = {
        f"{recording} chapter, {seconds} s": readers(speech, recording, seconds, count)
        for recording in ("same", "cross")
        for seconds, count in ((2, 4), (6, 2))
    }
    splits = {f"{size}/{len(enrolments) - size}": size for size in (15, 30, 45)}
    trials = [
        trial
        for kind, clips in tests.items()
        for split, size in splits.items()
        for trial in draw_trials(enrolments, clips, in_set=size, draws=50, condition=f"{kind} {split}")
    ]
    systems = {use: [f"adapt.use={use}"] for use in ("ubm", "cohort", "tdbu", "tdbu-tth")}
    systems["tdbu-tth on groups"] = ["adapt.literal=false"]
    with tempfile.TemporaryDirectory() as folder:
        pipeline = Pipeline.load("paper-tth", {"background": folder})
        write_background(Assembly(pipeline), speech)
        protocol = Protocol(enrolments, trials)
        results = {name: evaluate(protocol, pipeline, settings, workers) for name, settings in systems.items()}
        costs = [rescoring_ms(pipeline.changed(systems[name]), enrolments, tests) for name in list(systems)[-2:]]

    head("in/out EER, %", "in/out", *systems, "tdbu-tth less ubm")
    gaps = []
    for kind in tests:
        for split in splits:
            parts = {name: result.only(f"{kind} {split}") for name, result in results.items()}
            rates = [100 * part.values()["eer"] for part in parts.values()]
            gaps.append(rates[-1] - rates[-2])
            gain = parts["tdbu-tth"].minus(parts["ubm"])["eer"]
            row(kind, split, *(f"{rate:.1f}" for rate in rates), percent(gain))
    literal, fast = costs
    print(f"\nA speaker and test: literal {literal:.2f} ms, on groups {fast:.3f} ms: {literal / fast:.0f} times faster")
    print(f"EER on groups less literal: mean {sum(gaps) / len(gaps):+.2f}, from {min(gaps):+.2f} to {max(gaps):+.2f}")


def write_background(assembly: Assembly, speech: Path) -> None:
    """The paper's development set: 378 speakers of 30 s in random order, of whom the first 60 make the UBM."""
    recordings, background = longest_recordings(speech, 480), assembly.context.background
    names = sorted(random.Random(0).sample(sorted(recordings), 60 + 318))
    speakers = [heard(assembly, Clip(recordings[name].path)) for name in track(names, "Reading speakers")]
    tables = transform.train([(each.frames, each.mask) for each in speakers], background.wide)
    save_arrays(background.folder / "transform.npz", tables)
    order = np.random.default_rng(0).permutation(len(speakers))
    background.save_cohort([speakers[at][: round(30 / FRAME_S)] for at in order])


def rescoring_ms(pipeline: Pipeline, enrolments: Clips, tests: dict[str, Clips]) -> float:
    """The CPU time for each speaker of a shortlist of four, as in a live pipeline, on tests of every kind."""
    assembly = Assembly(pipeline)
    scorer, names = assembly.scorers[-1], list(enrolments)[:4]
    models = [scorer.build(heard(assembly, enrolments[name][0])) for name in names]
    turns = [heard(assembly, clips[name][0]) for clips in tests.values() for name in names]
    scorer.score(turns[0], scorer.pack(models))
    began = time.process_time()
    for turn in turns:
        scorer.score(turn, scorer.pack(models))
    return 1000 * (time.process_time() - began) / len(turns) / len(models)


def heard(assembly: Assembly, clip: Clip) -> Speech:
    return next(assembly.hear(messages)[0] for _, messages in streams(assembly, clip.path, [clip]))


def pieces(path: str | Path, seconds: float, count: int, start: float = 0) -> list[Clip]:
    return [Clip(str(path), start + at * seconds, start + (at + 1) * seconds) for at in range(count)]


def readers(speech: Path, recording: str, seconds: float, count: int) -> Clips:
    folders = sorted((speech / "eval").iterdir())
    return {folder.name: pieces(folder / f"{recording}.opus", seconds, count) for folder in folders}


def percent(estimate: Estimate, digits: int = 1) -> str:
    value, low, high = (f"{100 * share:.{digits}f}" for share in estimate)
    return f"{value} ({low} to {high})"


if __name__ == "__main__":
    experiments = {1: quantization, 2: candidate_lists, 3: sparse_enrolment}
    parser = with_shared(__doc__)
    parser.add_argument("experiment", type=int, choices=experiments)
    parser.add_argument("--jobs", type=int, help="processes; every core by default")
    arguments = parser.parse_args()
    experiments[arguments.experiment](arguments.shared / "speech", Workers(arguments.jobs))
