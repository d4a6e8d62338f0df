import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from llreval import cllr, pav_rocch
from scipy.optimize import brentq
from sklearn.metrics import roc_curve

from whovox.models import metrics


def gaussians(count=400, seed=0, apart=2.0):
    """Likelihood ratios that are calibrated by construction."""
    members = np.arange(count) % 4 == 0
    return np.random.default_rng(seed).normal(np.where(members, 0.5, -0.5) * apart**2, apart), members


def measures(*trials):
    tally = metrics.tally(*trials)
    return [metrics.eer(tally), metrics.min_dcf(tally), metrics.cllr(tally), metrics.min_cllr(tally)]


def test_decisions_are_those_of_the_emd_papers_third_table():
    counts = [1100, 1181, 95, 16, 3]
    members, named, right = (
        np.repeat(np.array(each, bool), counts) for each in ([1, 0, 0, 1, 1], [1, 0, 1, 0, 1], [1, 0, 0, 0, 0])
    )
    assert [round(100 * each, 2) for each in metrics.decisions(members, named, right)] == [95.24, 3.97, 0.67, 0.13]


@pytest.mark.parametrize("digits", [0, 8])
def test_measures_match_scikit_learn_and_llreval_with_and_without_ties(digits):
    scores, members = gaussians()
    scores = scores.round(digits)
    alarms, hits, _ = roc_curve(members, scores)
    pav = pav_rocch.PAV(scores, members.astype(int))
    expected = [
        brentq(lambda rate: 1 - rate - np.interp(rate, alarms, hits), 0, 1),
        pav_rocch.ROCCH(pav).Bayes_error_rate(np.log(0.01 / 0.99)) / 0.01,
        cllr.cllr(scores[members], scores[~members]),
        cllr.min_cllr(pav),
    ]
    assert measures(scores, members) == pytest.approx(expected, abs=1e-6)


def test_perfect_useless_and_impossible_cases():
    members = np.array([True, True, False, False])
    assert measures(np.array([50.0, 60, -50, -60]), members) == pytest.approx([0, 0, 0, 0], abs=1e-9)
    assert measures(np.zeros(4), members) == pytest.approx([0.5, 1, 1, 1])
    assert np.isnan(measures(np.arange(4.0), np.ones(4, bool))).all()


def test_an_unscored_member_is_a_miss():
    tally = metrics.tally(np.array([-np.inf, 5, 6, 7, 0, 1, 2, -np.inf]), np.arange(8) < 4)
    assert (metrics.eer(tally), metrics.min_dcf(tally)) == pytest.approx((0.25, 0.25))


@given(st.lists(st.tuples(st.integers(-3, 3), st.booleans(), st.integers(0, 3)), min_size=1, max_size=20))
def test_a_weight_is_as_good_as_repeating_the_trial(trials):
    scores, members, weights = map(np.array, zip(*trials, (0, True, 1), (0, False, 1), strict=True))
    repeated = measures(np.repeat(scores, weights).astype(float), np.repeat(members, weights))
    assert measures(scores.astype(float), members, weights.astype(float)) == pytest.approx(repeated)


def test_held_out_calibration_recovers_likelihood_ratios_and_never_sees_its_own_fold():
    llrs, members = gaussians(20_000)
    folds = np.arange(len(llrs)) % 5
    found = metrics.held_out_llrs(7 * llrs - 300, members, folds)
    assert np.abs(found - llrs).mean() < 0.1
    flipped = metrics.held_out_llrs(7 * llrs - 300, members ^ (folds == 0), folds)
    assert np.array_equal(flipped[folds == 0], found[folds == 0])


def test_intervals_over_speakers_cover_the_truth_when_errors_cluster():
    random, speakers = np.random.default_rng(0), np.repeat(np.arange(60), 20)
    covered = 0
    for seed in range(100):
        wrong = random.random(len(speakers)) < random.beta(0.6, 1.4, 60)[speakers]  # 30% on average
        rates = [metrics.share(wrong, speakers >= 0, weights) for weights in metrics.resamples(speakers, 150, seed)]
        low, high = metrics.interval(np.array(rates))
        covered += low <= 0.3 <= high
    assert 88 <= covered < 100
