import shutil

import numpy as np
import pytest
import soundfile

from support import JOHN, LJSPEECH, RATE, samples_of, write
from whovox import WhovoxError
from whovox.runners.evaluation import Clip, Protocol, Trial, Workers
from whovox.runners.evaluation.survey import check


@pytest.fixture
def enrolled(tmp_path):
    return write(tmp_path / "enrolled.wav", samples_of(JOHN)[: 8 * RATE])


def check_pair(enrolment, test, gallery="john"):
    enrolments = {"john": [enrolment], "lj": [Clip(str(LJSPEECH))]}
    check(Protocol(enrolments, [Trial(test, "john", None, frozenset([gallery]))]), Workers(1))


def pcm(path):
    return soundfile.read(path, dtype="int16")[0]


def linked(path):
    path.with_name("link.wav").symlink_to(path)
    return path.with_name("link.wav")


COPIES = {
    "another path": lambda path: f"{path.parent}/../{path.parent.name}/{path.name}",
    "a link": linked,
    "a copy": lambda path: shutil.copy(path, path.with_name("copy.wav")),
    "flac": lambda path: write(path.with_suffix(".flac"), pcm(path)),
    "floats": lambda path: write(path.with_name("f.wav"), pcm(path) / 2**15, subtype="FLOAT"),
    "one channel of two": lambda path: write(path.with_name("s.wav"), np.stack([0 * pcm(path), pcm(path)], 1)),
    "an excerpt": lambda path: write(path.with_name("cut.wav"), pcm(path)[12_345:45_000]),
}


@pytest.mark.parametrize("copy", COPIES.values(), ids=COPIES)
def test_the_same_audio_on_both_sides_is_refused(enrolled, copy):
    with pytest.raises(WhovoxError, match=r"same audio(.|\n)*\(row 7\) and the enrolment .*enrolled.wav"):
        check_pair(Clip(str(enrolled)), Clip(str(copy(enrolled)), origin="row 7"))


def test_segments_may_touch_but_not_overlap(enrolled):
    copy = str(COPIES["flac"](enrolled))
    check_pair(Clip(str(enrolled), 0, 4), Clip(copy, 4))
    with pytest.raises(WhovoxError, match="same audio"):
        check_pair(Clip(str(enrolled), 0, 4), Clip(copy, 3.99))


def test_audio_may_be_enrolled_for_other_trials(enrolled):
    check_pair(Clip(str(enrolled)), Clip(str(enrolled)), gallery="lj")


def test_two_sides_of_a_call_and_a_shared_beep_are_not_the_same_audio(tmp_path):
    beep = np.sin(np.arange(RATE // 2) * 0.3) / 2
    sides = [np.concatenate([beep, np.zeros(RATE), samples_of(JOHN)[at * RATE : (at + 4) * RATE]]) for at in (0, 4)]
    call = str(write(tmp_path / "call.wav", np.stack(sides, 1)))
    check_pair(Clip(call, channel=0), Clip(call, channel=1))


@pytest.mark.parametrize(
    ("span", "cause"),
    [((3, 2), "end after"), ((9, None), "is 8 s long"), ((0, 9), "is 8 s long"), ((0, 1, 1), "no channel 1")],
)
def test_a_clip_outside_its_file_is_named(enrolled, span, cause):
    with pytest.raises(WhovoxError, match=f"row 3.*{cause}"):
        check_pair(Clip(str(JOHN)), Clip(str(enrolled), *span, origin="row 3"))


def test_a_file_that_is_not_audio_is_named(enrolled, tmp_path):
    (tmp_path / "notes.wav").write_text("some notes")
    with pytest.raises(WhovoxError, match=r"notes.wav \(row 3\): it is not audio"):
        check_pair(Clip(str(enrolled)), Clip(str(tmp_path / "notes.wav"), origin="row 3"))
