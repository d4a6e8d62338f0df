"""`whovox train` and `whovox calibrate`."""

from pathlib import Path

import pytest
import soundfile

from support import JOHN, LJSPEECH, RATE, turn, whovox, whovox_json, write
from whovox import Whovox
from whovox.models.background import BUNDLED
from whovox.runners import calibrate, corpus, material
from whovox.runners.pipeline import Pipeline


def speakers(shared, folder, count):
    for speaker in sorted((shared / "speech/background").glob("librispeech-*"))[:count]:
        samples, _ = soundfile.read(min(speaker.iterdir()), frames=10 * RATE)
        write(folder / speaker.name / "a.flac", samples)
    return folder


def score():
    with Whovox() as vox:
        return vox.identify(turn(1), RATE).candidates[0].score


@pytest.mark.parametrize("pipeline", ["default", "paper-emd", "paper-tth"])
def test_a_built_in_pipeline_builds_nothing_on_first_use(gallery, home, pipeline):
    (home / "cache").unlink()
    with Whovox(pipeline=pipeline) as vox:
        for scorer in vox.assembly.scorers:
            for view in scorer.views:
                view.prepare_background()
    assert not (home / "cache").exists() or not list((home / "cache").glob("*.npz"))
    assert (BUNDLED / "wide/encoder.onnx").stat().st_size < 3_000_000


def test_a_calibration_is_used_until_it_is_reset(shared, gallery, tmp_path):
    bundled = score()
    [outcome] = whovox_json("calibrate", speakers(shared, tmp_path, 4))
    assert (outcome["speakers"], outcome["cohort"]) == (3, 0)  # one has too little speech
    assert outcome["before"].keys() == outcome["after"].keys() == {"strangers_named", "members_missed"}
    assert score() != bundled
    Path(outcome["saved"]).write_text("{")
    assert "is damaged" in whovox("identify", JOHN, status=1).stdout + whovox("identify", JOHN, status=1).stderr
    whovox("calibrate", "--reset")
    assert score() == bundled


def test_many_speakers_become_the_cohort(shared, gallery, tmp_path, monkeypatch):
    monkeypatch.setattr(calibrate, "COHORT_FROM", 15)
    with Whovox() as vox:
        bundled = vox.identify(turn(1), RATE).candidates[0].parts
    outcome = calibrate.calibrate(Pipeline.load(), corpus.by_speaker(speakers(shared, tmp_path, 15)))
    assert (outcome.speakers, outcome.cohort) == (5, 10)
    with Whovox() as vox:
        own = vox.identify(turn(1), RATE).candidates[0].parts
    assert all(own[slot] != bundled[slot] for slot in ("identify", "adapt"))


def test_calibrating_on_one_speaker_is_refused(tmp_path):
    write(tmp_path / "john" / "a.wav", turn(1))
    assert "needs 2 speakers" in whovox("calibrate", tmp_path, status=1).stderr


def test_nobody_is_both_learnt_from_and_held_out():
    everyone = {f"s{number:03}": [Path("a")] * (1 + (number % 10 == 0)) for number in range(300)}
    known, held = material.hold_out(everyone)
    assert sorted([*known, *held]) == sorted(everyone)
    assert sum(len(paths) > 1 for paths in held.values()) == 20


def test_train_builds_a_background_that_works(shared, tmp_path):
    pytest.importorskip("torch")
    out, rooms = tmp_path / "background", shared / "speech/rooms"
    whovox("train", speakers(shared, tmp_path / "voices", 16), "-o", out, "--steps", 2, "--rooms", rooms)
    with Whovox(settings={"background": out}) as vox:
        vox.enroll("john", JOHN)
        vox.enroll("ljspeech", LJSPEECH)
        assert vox.assembly.context.background.encoder is not None
        assert vox.assembly.context.background.calibration([each.scale for each in vox.assembly.scorers], "transform")
    with Whovox(settings={"background": out, "decide.use": "nbest"}) as vox:
        assert [vox.identify(turn(index), RATE).speaker for index in (0, 1)] == ["ljspeech", "john"]
