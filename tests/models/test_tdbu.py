import numpy as np
import pytest
from sklearn.mixture import GaussianMixture

from whovox.models import gmm, tdbu
from whovox.models.gmm import Gmm
from whovox.models.tdbu import Material, Tagged, Tagger

SOUNDS = 3 * np.random.default_rng(0).normal(size=(8, 5)).astype(np.float32)
EVEN = np.full(8, 1 / 8, np.float32)
TAGGER = Tagger(Gmm(EVEN, SOUNDS, np.ones_like(SOUNDS)))


def speak(voice, count, shares=None, seed=0):
    """Tagged frames of a voice, which shifts each sound in its own way."""
    rng = np.random.default_rng([voice, seed, count])
    centres = SOUNDS + 0.5 * np.random.default_rng(voice).normal(size=SOUNDS.shape)
    return TAGGER.tag((centres[rng.choice(8, count, p=shares)] + rng.normal(size=(count, 5))).astype(np.float32))


def material(enrolment, literal):
    cohort = [speak(voice, 600) for voice in range(100, 105)]
    sums = np.stack([TAGGER.sums(each) for each in cohort])
    if literal:
        return Material(enrolment, Tagged.join(cohort), sums.sum(axis=0))
    return Material(TAGGER.grouped(TAGGER.sums(enrolment)), TAGGER.grouped(sums), sums.sum(axis=0))


def test_the_same_voice_is_nearest_whatever_it_says():
    said = np.array([8, 4, 2, 1, 1, 0, 0, 0]) / 16
    pool = np.stack([TAGGER.sums(speak(voice, 2000, None if voice == 7 else said, seed=1)) for voice in range(20)])
    own = TAGGER.sums(speak(7, 400, said))
    assert TAGGER.divergences(own, pool).argmin() == 7
    assert TAGGER.divergences(own, own[None]) == pytest.approx(0, abs=1e-5)


@pytest.mark.filterwarnings("ignore:Best performing initialization did not converge")
def test_the_literal_method_equals_its_steps_done_with_scikit_learn(monkeypatch):
    monkeypatch.setattr(tdbu, "PRIOR_FRAMES", 0)
    speaker, histogram = material(speak(1, 300), literal=True), np.array([5.0, 0, 9, 1, 7, 2, 8, 3])
    model = Tagger(Gmm(EVEN, SOUNDS, np.ones_like(SOUNDS))).top_bottom_models([speaker], histogram, 4, 16)
    for rows, tags, share in ((slice(4), [2, 6, 4, 0], 0.7), (slice(4, 8), [7, 5, 3, 1], 0.3)):
        cohort, own = (each.moments[np.isin(each.tags, tags), 1:6] for each in (speaker.cohort, speaker.enrolment))
        start = gmm.estimate(speaker.cohort_sums[tags].astype(float), np.zeros(5))
        given = {"weights_init": start.weights, "means_init": start.means, "precisions_init": 1 / start.variances}
        theirs = GaussianMixture(4, covariance_type="diag", max_iter=4, tol=0, **given).fit(cohort)
        posteriors = theirs.predict_proba(own)
        means = (posteriors.T @ own + 16 * theirs.means_) / (posteriors.sum(axis=0)[:, None] + 16)
        for ours, expected in zip(model, (share * theirs.weights_, means, theirs.covariances_), strict=True):
            np.testing.assert_allclose(ours[0, rows], expected, atol=2e-3)


def test_groups_score_as_frames_do_and_name_the_speaker():
    test = speak(2, 200, seed=1)
    scores = {}
    for literal in (True, False):
        speakers = [material(speak(voice, 400), literal) for voice in range(6)]
        models = TAGGER.top_bottom_models(speakers, TAGGER.sums(test)[:, 0], 5, 4)
        scores[literal] = gmm.log_likelihood(models.coefficients(), test.moments)
    assert scores[True].argmax() == scores[False].argmax() == 2
    np.testing.assert_allclose(scores[False], scores[True], atol=0.05)


@pytest.mark.parametrize("literal", [True, False])
def test_sounds_missing_from_the_enrolment_come_from_the_cohort_whoever_is_in_the_batch(literal):
    sparse = material(speak(1, 30, [1, 0, 0, 0, 0, 0, 0, 0]), literal)
    histogram = np.arange(8.0)[::-1]
    alone = TAGGER.top_bottom_models([sparse], histogram, 3, 4)
    np.testing.assert_allclose(alone.means[0, 4:], sparse.cohort_sums[4:, 1:6] / sparse.cohort_sums[4:, :1], atol=0.2)
    together = TAGGER.top_bottom_models([material(speak(2, 500), literal), sparse], histogram, 3, 4)
    np.testing.assert_allclose(together.means[1], alone.means[0], atol=1e-4)
