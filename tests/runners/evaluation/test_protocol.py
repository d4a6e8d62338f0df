from collections import Counter

import pytest

from whovox import UsageError, WhovoxError
from whovox.runners.evaluation.protocol import Clip, Entry, draw_trials, split

NAMES = [f"s{at}" for at in range(12)]
TESTS = {name: [Clip(f"{name}-{at}") for at in range(4)] for name in NAMES}


def sides(files, **lengths):
    """From (path, seconds, recording) to the spans of each side."""
    entries = [Entry("ana", Clip(path), recording) for path, _, recording in files]
    found = split(entries, {path: seconds for path, seconds, _ in files}, **lengths)
    return [[clip[:3] for clip in side["ana"]] for side in found]


def test_one_recording_is_split_in_time_without_overlap():
    assert sides([("a", 20, "a")]) == [[("a", 0, 10)], [("a", 10, None)]]
    assert sides([("a", 600, "a")]) == [[("a", 0, 30)], [("a", 30, None)]]
    assert sides([("a", 10, "a")], enroll_s=5, test_s=2) == [[("a", 0, 5)], [("a", 5, 7), ("a", 7, 9)]]


def test_a_recording_stays_on_one_side():
    files = [("x1", 4, "x"), ("y1", 4, "y"), ("x2", 4, "x")]
    assert sides(files) == [[("x1", 0, None), ("x2", 0, None)], [("y1", 0, None)]]
    assert sides(files, enroll_s=5) == [[("x1", 0, None), ("x2", 0, 1)], [("y1", 0, None)]]


def test_many_recordings_enrol_about_30_s_and_at_most_half():
    assert [len(side) for side in sides([(name, 8, name) for name in "abcdefghijkl"])] == [4, 8]
    assert [len(side) for side in sides([(name, 8, name) for name in "abcd"])] == [2, 2]


def test_nothing_left_to_test_is_an_error():
    with pytest.raises(WhovoxError, match="nothing to test that is 9 s long"):
        sides([("a", 10, "a")], test_s=9)


def test_draws_are_seeded_and_even():
    trials = draw_trials(NAMES, TESTS, in_set=3, draws=8, seed=1)
    assert trials == draw_trials(NAMES[::-1], TESTS, 3, 8, seed=1) != draw_trials(NAMES, TESTS, 3, 8, seed=2)
    assert len(trials) == 8 * 48
    assert Counter(trial.target for trial in trials if trial.target) == dict.fromkeys(NAMES, 8)
    assert all(len(trial.gallery) == 3 and (trial.speaker in trial.gallery) == bool(trial.target) for trial in trials)


@pytest.mark.parametrize("size", [1, 2, 11])
def test_half_of_the_lists_leave_the_speaker_off(size):
    trials = draw_trials(NAMES, TESTS, list_size=size)
    assert (len(trials), sum(trial.target is None for trial in trials)) == (48, 24)
    for trial in trials:
        assert len(set(trial.candidates)) == size
        assert trial.gallery == set(NAMES)
        assert (trial.speaker in trial.candidates) == (trial.target == trial.speaker)


def test_speakers_with_only_tests_are_the_strangers():
    trials = draw_trials(NAMES[:9], TESTS)
    assert [trial.target is None for trial in trials] == [False] * 8 + [True] * 8 + [False] * 28 + [True] * 4


@pytest.mark.parametrize("options", [{"in_set": 13}, {"list_size": 12}])
def test_sizes_that_cannot_be_met_are_refused(options):
    with pytest.raises(UsageError):
        draw_trials(NAMES, TESTS, **options)
