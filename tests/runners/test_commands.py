"""The commands that work on a gallery."""

import subprocess
import sys

import numpy as np
import pytest

from support import JOHN, LJSPEECH, RATE, records, turn, whovox, whovox_json, write
from whovox import Whovox
from whovox.stages.registry import BUILT_IN


@pytest.fixture
def clips(tmp_path):
    return [write(tmp_path / f"{index}.wav", turn(index)) for index in range(3)]


def test_enroll_adds_to_a_speaker_and_advises_more(clips):
    first = whovox("enroll", "john", clips[1])
    assert "Enrolled john: 4." in first.stdout and "add more" in first.stderr
    [second] = whovox_json("enroll", "john", JOHN)
    assert second["total_speech_s"] - second["speech_s"] == pytest.approx(4.5, abs=0.5)
    assert [(each["speaker"], each["samples"]) for each in whovox_json("speakers", "list")] == [("john", 2)]


def test_enroll_refuses_silence_and_too_little_speech(tmp_path):
    assert "no speech" in whovox("enroll", "a", write(tmp_path / "a.wav", np.zeros(5 * RATE)), status=1).stderr
    assert "needs 2 s" in whovox("enroll", "a", write(tmp_path / "b.wav", turn(0)[:RATE]), status=1).stderr
    assert whovox_json("speakers", "list") == []


def test_a_bad_file_gets_an_error_and_the_rest_are_done(gallery, clips, tmp_path):
    missing = tmp_path / "missing.wav"
    verdicts = records(whovox("identify", clips[0], missing, *clips[1:], "--json", status=1).stdout)
    assert [verdict["source"] for verdict in verdicts] == [*map(str, (clips[0], missing, *clips[1:]))]
    assert [verdict["speaker"] or verdict["status"] for verdict in verdicts] == ["ljspeech", "error", "john", "unknown"]
    assert f"{missing}: No such file" in verdicts[1]["error"]
    assert len(verdicts[3]["candidates"]) == 2


def test_top_candidates_and_verify(gallery, clips):
    assert len(whovox_json("identify", clips[1], "--top", 1)[0]["candidates"]) == 1
    [limited] = whovox_json("identify", clips[1], "--candidates", "ljspeech")
    assert (limited["status"], [each["speaker"] for each in limited["candidates"]]) == ("unknown", ["ljspeech"])
    assert whovox_json("verify", "john", clips[1])[0]["speaker"] == "john"
    assert "not john" in whovox("verify", "john", clips[0]).stdout
    assert "did you mean 'john'" in whovox("verify", "Jon", clips[0], status=1).stderr


def test_a_mistyped_gallery_is_an_error_and_not_a_stranger(tmp_path):
    assert "nobody is enrolled" in whovox("identify", JOHN, "--gallery", tmp_path / "typo.db", status=1).stderr
    assert not (tmp_path / "typo.db").exists()


def test_speakers_move_between_galleries_whole(gallery, clips, tmp_path):
    before, other = whovox_json("identify", *clips), ("--gallery", tmp_path / "other.db")
    whovox("speakers", "export", tmp_path / "export.db")
    assert "exists already" in whovox("speakers", "export", tmp_path / "export.db", status=1).stderr
    whovox("speakers", "import", tmp_path / "export.db", *other)
    assert whovox_json("identify", *clips, *other) == before
    whovox("speakers", "rename", "john", "Jöhn", *other)
    whovox("speakers", "remove", "ljspeech", *other)
    assert [verdict["speaker"] for verdict in whovox_json("identify", *clips, *other)] == [None, "Jöhn", None]


@pytest.mark.parametrize(
    "settings",
    [[f"{slot}.use={use}"] for slot in ("identify", "adapt", "decide") for use in BUILT_IN[slot] if use != "neural"]
    + [["quantize.use=none"], ["quantize.bit_rate=9600"], ["mfcc.use=etsi"]]
    + [["mfcc.use=etsi", f"mfcc.rate={rate}", "quantize.use=split-vq"] for rate in (8000, 11000, 16000)],
    ids=" ".join,
)
def test_any_stage_can_be_picked_without_enrolling_again(gallery, settings):
    assert Whovox(settings=settings).identify(turn(1), RATE).candidates[0].speaker == "john"


def test_features_are_the_mfcc_slots_output(tmp_path):
    clip = write(tmp_path / "a.wav", turn(0)[:RATE])
    whovox("features", clip, "-o", tmp_path / "wide.npy")
    whovox("features", clip, "-o", tmp_path / "etsi.npy", "--set", "mfcc.use=etsi")
    assert [np.load(tmp_path / f"{name}.npy").shape for name in ("wide", "etsi")] == [(98, 80), (98, 14)]


def test_stages_lists_every_stage_with_its_options():
    listed = {(each["slot"], each["stage"]): each for each in whovox_json("stages")}
    assert set(listed) >= {(slot, use) for slot, stages in BUILT_IN.items() for use in stages}
    assert {option["name"]: option["default"] for option in listed["vad", "percentile"]["options"]}["alpha"] == 0.2
    assert all(option["description"] for each in listed.values() for option in each["options"])


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("vad.alpa=0.3", "did you mean 'alpha'"),
        ("vad.alpha=2", "vad.alpha cannot be"),
        ("identfy.use=vq", "did you mean 'identify'"),
        ("quantize.use=split-vq", "quantize (split-vq) does not fit"),
    ],
)
def test_wrong_usage_is_named_before_any_audio(setting, message):
    assert message in whovox("run", LJSPEECH, "--set", setting, status=2).stderr


def test_help_imports_nothing_heavy():
    code = "import sys, whovox.runners.cli; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "typer" in modules
    assert not {"numpy", "zmq", "numba", "av"} & set(modules)
