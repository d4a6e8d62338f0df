import numpy as np
import pytest

from whovox.models.calibration import Comparisons, circumstances, fit, threshold_for


def trials(count, seed, shift=0.0):
    """Two scorers, of which the second is mostly noise. Strangers score higher and wider on a telephone."""
    rng = np.random.default_rng(seed)
    known = np.array([circumstances(*each) for each in [(2, 30, False), (8, 30, False), (8, 30, True)]])
    known, same = known[rng.integers(3, size=count)], rng.random(count) < 0.1
    narrow = known[:, 3]
    useful = shift + 2 * narrow + (1 + narrow) * (rng.standard_normal(count) + same * (4 - 3 * known[:, 1]))
    likeness = 0.3 * narrow + 0.5 * same + rng.normal(0, 0.1, count)
    return Comparisons(np.column_stack([useful, rng.standard_normal(count)]), known, likeness, same)


@pytest.fixture(scope="module")
def fitted():
    return fit(trials(60_000, 0), speakers=100)


@pytest.mark.parametrize("narrow", [0, 1])
@pytest.mark.parametrize("gallery_size", [1, 10])
def test_the_tolerated_share_of_strangers_is_named_on_every_channel(fitted, narrow, gallery_size):
    parts, known, _, same = trials(600_000, 1)
    scores = fitted.scores(parts, known)[~same & (known[:, 3] == narrow)]
    best = scores[: len(scores) // gallery_size * gallery_size].reshape(-1, gallery_size).max(axis=1)
    assert np.mean(best >= threshold_for(0.02, gallery_size)) == pytest.approx(0.02, rel=0.3)


def test_a_scorer_that_knows_nothing_gets_no_weight(fitted):
    assert fitted.weights[1] < 0.1


def test_confidence_is_the_share_that_is_right(fitted):
    parts, known, _, same = trials(60_000, 2)
    even = np.concatenate([np.flatnonzero(same), np.flatnonzero(~same)[: same.sum()]])
    scores = fitted.scores(parts, known)
    chances = np.array([fitted.probabilities(scores[[at]], known[[at]], 1)[0] for at in even])
    for low, high in [(0.05, 0.3), (0.3, 0.7), (0.7, 0.95)]:
        inside = (chances >= low) & (chances < high)
        assert same[even][inside].mean() == pytest.approx(chances[inside].mean(), abs=0.08)


def test_a_rival_and_a_larger_gallery_each_lower_confidence(fitted):
    known = np.array([circumstances(5, 30, False)] * 2)
    alone, _ = fitted.probabilities(np.array([4.0, -2.0]), known, 2)
    assert fitted.probabilities(np.array([4.0, 4.0]), known, 2)[0] < 0.5 < alone
    assert fitted.probabilities(np.array([4.0, -2.0]), known, 10_000)[0] < alone


def test_only_a_setting_that_the_runners_up_share_raises_the_threshold(fitted):
    def lift(likeness, gallery_size, narrowband=False):
        known = np.array([circumstances(5, 30, narrowband)] * len(likeness))
        return fitted.crowding(-np.arange(len(likeness)), known, np.array(likeness), gallery_size)

    assert lift([0.9, 0.0], 2) == 0
    assert lift([0.9, 0.3], 2) > 2
    assert lift([0.9, 0.3], 2, narrowband=True) == 0  # all calls are that alike, and the calibration knows
    assert lift([0.9, 0.3, 0.3, 0.3], 5) > 2
    assert lift([0.9, 0.3, 0.3, 0.3], 1000) == 0  # the best few of so many are alike by chance
    assert 0 < lift([0.9], 1) < 1
    assert lift([np.nan, np.nan], 2) == 0


def test_a_scorer_that_rooms_upset_counts_for_less_in_them():
    rng = np.random.default_rng(0)
    wet, same = rng.random(20_000) < 0.5, rng.random(20_000) < 0.1
    known = np.array([circumstances(5, 30, False, (each, 0)) for each in wet])
    parts = rng.standard_normal((len(wet), 2)) + 2 * np.column_stack([same, same & ~wet])
    fitted = fit(Comparisons(parts, known, np.zeros(len(wet)), same), speakers=100)
    assert fitted.weights[1] == pytest.approx(0.5, abs=0.1)
    assert fitted.room_weights[1] < 0.1


def test_a_few_speakers_raise_the_bar_readily_and_lower_it_slowly(fitted):
    higher, lower = (fit(trials(3000, 3, shift), speakers=4, prior=fitted).tail_start[0] for shift in (2, -2))
    assert higher - fitted.tail_start[0] > 1
    assert -0.4 < lower - fitted.tail_start[0] < 0
