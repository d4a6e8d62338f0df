import numpy as np
import pytest

from support import CONVERSATION, JOHN, LJSPEECH, RATE, TURNS, samples_of, turn
from whovox import UsageError, Whovox, WhovoxError


def test_one_speaker_enrolled_from_an_array_is_enough(tmp_path):
    with Whovox(tmp_path / "one.db") as vox:
        assert vox.enroll("john", samples_of(JOHN), rate=RATE).speech_s > 20
        assert vox.identify(turn(1), RATE).speaker == "john"
        assert vox.identify(LJSPEECH).status == "unknown"


def test_integer_and_stereo_arrays_mean_the_same(gallery):
    vox, pcm = Whovox(), (turn(1) * 32768).astype(np.int16)
    forms = (pcm / 32768, pcm, np.stack([pcm, pcm]), np.stack([pcm, pcm], axis=1))
    first, *others = (vox.verify("john", form, RATE) for form in forms)
    assert first.speaker == "john"
    assert all(other == first for other in others)


def test_bad_input_raises_and_enrols_nothing(gallery, tmp_path):
    vox = Whovox()
    with pytest.raises(UsageError, match="rate"):
        vox.identify(turn(1))
    with pytest.raises(WhovoxError, match="NaN"):
        vox.identify(np.full(RATE, np.nan), RATE)
    with pytest.raises(WhovoxError, match=r"missing\.wav"):
        vox.enroll("cori", JOHN, tmp_path / "missing.wav")
    assert [speaker.name for speaker in vox.speakers()] == ["john", "ljspeech"]


def test_a_stream_gives_interim_verdicts_and_the_same_finals_as_a_file(gallery):
    vox, samples = Whovox(), samples_of(CONVERSATION)
    verdicts = list(vox.stream(np.array_split(samples, 331), RATE))
    finals = [(each.start, each.end, each.speaker, each.candidates) for each in verdicts if each.final]
    assert finals == [(each.start, each.end, each.speaker, each.candidates) for each in vox.run(samples, RATE)]
    assert [speaker for _, _, speaker, _ in finals] == [speaker for speaker, _, _ in TURNS]
    assert next(each for each in verdicts if each.speaker).end < TURNS[0][2] - 1


def test_changes_by_another_user_of_the_gallery_take_effect(gallery):
    vox = Whovox()
    assert vox.identify(turn(1), RATE).speaker == "john"
    Whovox().rename("john", "jack")
    assert vox.identify(turn(1), RATE).speaker == "jack"
    Whovox().remove("jack")
    assert vox.identify(turn(1), RATE).status == "unknown"
