"""The default pipeline's promises, on the demo's voices."""

import numpy as np
import pytest
import soundfile
import soxr
from msgspec.structs import replace
from scipy import signal

from support import JOHN, LJSPEECH, RATE, samples_of, turn
from whovox import Whovox
from whovox.bus.messages import Candidate, Format, Open, Ranking
from whovox.models.training import sounds
from whovox.stages.decide import Decider, naming

JOHNS_TURN, STRANGERS_TURN = 1, 2


def call(samples):
    return sounds.by_telephone(samples, np.random.default_rng(0))


@pytest.fixture
def vox(gallery):
    with Whovox() as vox:
        yield vox


def test_the_threshold_applies_to_the_score(vox):
    member, stranger = (vox.identify(turn(index), RATE) for index in (JOHNS_TURN, STRANGERS_TURN))
    assert (member.speaker, stranger.status) == ("john", "unknown")
    assert member.candidates[0].score >= member.threshold > stranger.candidates[0].score
    assert member.confidence > 0.9 > stranger.confidence


def test_the_threshold_follows_the_tolerance_and_the_number_of_candidates(vox):
    both, one = vox.identify(turn(JOHNS_TURN), RATE), vox.verify("john", turn(JOHNS_TURN), RATE)
    strict = Whovox(settings={"decide.strangers": 1e-4}).identify(turn(JOHNS_TURN), RATE)
    assert one.threshold == pytest.approx(2.326, abs=1e-3)
    assert one.threshold < both.threshold < strict.threshold
    assert one.candidates[0].score == both.candidates[0].score == strict.candidates[0].score


@pytest.mark.parametrize("stored_at", [8000, 16_000, 44_100])
def test_a_call_is_recognised_at_any_rate_and_matched_to_a_wideband_enrolment(vox, stored_at):
    verdict = vox.identify(soxr.resample(call(turn(JOHNS_TURN)), RATE, stored_at), stored_at)
    assert (verdict.speaker, verdict.narrowband) == ("john", True)
    assert vox.identify(call(turn(STRANGERS_TURN)), RATE).status == "unknown"


@pytest.mark.parametrize("rate", [11_025, 12_000])
def test_missing_treble_makes_audio_narrowband(vox, rate):
    verdict = vox.identify(soxr.resample(turn(JOHNS_TURN), RATE, rate), rate)
    assert (verdict.speaker, verdict.narrowband) == ("john", True)


def test_wideband_speech_finds_a_narrowband_enrolment_among_wideband_ones():
    with Whovox() as vox:
        vox.enroll("john", call(samples_of(JOHN)), rate=RATE)
        vox.enroll("ljspeech", LJSPEECH)
        verdict = vox.identify(turn(JOHNS_TURN), RATE)
    assert (verdict.speaker, verdict.narrowband) == ("john", False)
    assert {each.speaker: each.narrowband for each in verdict.candidates} == {"john": True, "ljspeech": False}


def test_the_order_of_enrolment_changes_nothing(vox, tmp_path):
    with Whovox(tmp_path / "other.db") as other:
        other.enroll("john", JOHN)
        other.enroll("ljspeech", LJSPEECH)
        assert other.identify(turn(0), RATE).as_dict() == vox.identify(turn(0), RATE).as_dict()


def test_what_is_not_a_voice_gets_no_name_even_at_the_loosest_threshold(gallery):
    time = np.arange(4 * RATE) / RATE
    beeps = 0.3 * np.sin(2 * np.pi * 440 * time) * (time % 0.5 < 0.3) + np.random.default_rng(0).normal(
        0, 1e-3, len(time)
    )
    bursts = np.random.default_rng(0).normal(0, 0.1, len(time)) * (0.02 + (time % 0.5 < 0.3))
    for sound in (beeps, bursts):
        assert Whovox(settings={"decide.use": "nbest"}).identify(sound, RATE).speaker  # vad lets it through
        assert Whovox(settings={"decide.strangers": 0.5}).identify(sound, RATE).status == "insufficient_speech"


def test_scorers_without_a_calibration_have_no_confidence(gallery):
    verdict = Whovox(settings={"adapt.cohort": 50}).identify(turn(JOHNS_TURN), RATE)
    assert (verdict.speaker, verdict.confidence, verdict.threshold) == ("john", None, 4.0)


def test_two_people_under_one_name_are_enrolled_with_a_warning(vox):
    vox.remove("ljspeech")
    assert vox.enroll("john", turn(JOHNS_TURN), rate=RATE).warnings == []
    [warning] = vox.enroll("john", LJSPEECH).warnings
    assert "two people" in warning
    assert "ljspeech.opus" in warning
    assert vox.speakers()[0].samples == 3


def test_one_person_under_two_names_is_enrolled_with_a_warning(vox):
    johnny = vox.enroll("johnny", np.concatenate([turn(1), turn(3)]), rate=RATE)
    assert "johnny and john may be one person: they sound alike" in johnny.warnings
    assert not any("one person" in each for each in vox.enroll("cori", turn(STRANGERS_TURN), rate=RATE).warnings)


def shared_setting(shared, response, noise):
    """Of 8 clips of two members, how many are named rightly, and of 28 strangers' at all, when all are heard alike."""
    readers = sorted((shared / "speech/eval").iterdir())[:30]

    def heard(path, seconds):
        wet = sounds.in_room(soundfile.read(path, seconds * RATE, dtype="float32")[0], response)
        return 0.03 * wet / wet.std() + noise * sounds.coloured_noise(len(wet), np.random.default_rng(1))

    with Whovox() as vox:
        for reader in readers[:2]:
            vox.enroll(reader.name, heard(reader / "enroll.opus", 20), rate=RATE)
        clips = [(each.name, clip) for each in readers[:2] for clip in np.array_split(heard(each / "same.opus", 20), 4)]
        members = sum(vox.identify(clip, RATE).speaker == name for name, clip in clips)
        return members, sum(bool(vox.identify(heard(each / "same.opus", 5), RATE).speaker) for each in readers[2:])


@pytest.mark.parametrize("room", ["TerrysTypingRoom", "EmptyApartmentBedroom", "Genesis_6_Studio_Live_Room"])
def test_a_room_that_everyone_shares_does_not_make_strangers_members(shared, room):
    response = soundfile.read(shared / f"speech/rooms/{room}.flac", dtype="float32")[0]
    members, strangers = shared_setting(shared, response, noise=0.06)
    assert members >= 6
    assert strangers <= 1


@pytest.mark.parametrize("seed", [0, 1])
def test_a_strongly_coloured_microphone_makes_few_strangers_members(shared, seed):
    hz, gains_db = [0, *np.geomspace(100, 7900, 14), 8000], np.random.default_rng(seed).normal(0, 8, 16)
    response = signal.firwin2(401, hz, 10 ** (gains_db / 20), fs=RATE)
    members, strangers = shared_setting(shared, response, noise=0)
    assert members >= 6
    assert strangers <= 3


def test_an_early_unknown_is_left_out_unless_another_name_is_showing():
    class Hopeful(Decider):
        def decide(self, ranking, verdict):
            best = verdict.candidates[0]
            return naming(replace(verdict, confidence=0.5), best, best.score > 3)

    def said(*looks):
        stage = Hopeful(Decider.Config(), Open(stream="0", format=Format("rankings", RATE)), None)
        turn = Ranking(stream="0", segment=0, start=0, end=1, final=False, speech_s=1)
        rankings = [replace(turn, candidates=[Candidate(*look)]) for look in looks]
        return [verdict.speaker for ranking in rankings for verdict in stage.process(ranking)]

    assert said(("ana", 2), ("ana", 4), ("ana", 2)) == ["ana"]
    assert said(("ana", 4), ("ben", 2), ("ben", 2), ("ben", 4)) == ["ana", None, "ben"]
