import numpy as np
import pytest
from sklearn.mixture import GaussianMixture

from whovox.models import gmm
from whovox.models.codebooks import sum_by
from whovox.models.gmm import Gmm

rng = np.random.default_rng(0)
FRAMES = 2 * rng.normal(size=(4, 3))[rng.integers(4, size=600)] + rng.normal(size=(600, 3))
START = Gmm(np.full(4, 0.25), FRAMES[:4], np.ones((4, 3)))
NO_FLOOR = np.zeros(3)


@pytest.fixture(scope="module")
def reference():
    start = {"weights_init": START.weights, "means_init": START.means, "precisions_init": 1 / START.variances}
    with pytest.warns(UserWarning, match="did not converge"):
        return GaussianMixture(4, covariance_type="diag", max_iter=7, tol=0, reg_covar=0, **start).fit(FRAMES)


def as_gmm(reference):
    return Gmm(reference.weights_, reference.means_, reference.covariances_)


def test_em_equals_scikit_learn(reference):
    for ours, theirs in zip(gmm.em(START, gmm.moments(FRAMES), 7, NO_FLOOR), as_gmm(reference), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-8)


def test_likelihoods_equal_scikit_learn_across_batches(reference):
    coefficients = np.stack([START.coefficients(), as_gmm(reference).coefficients()] * 150)
    likelihoods = gmm.log_likelihood(coefficients, gmm.moments(FRAMES))
    np.testing.assert_allclose(likelihoods[1::2], [reference.score(FRAMES)] * 150)
    assert (likelihoods[::2] < likelihoods[1::2]).all()


def test_map_equals_reynolds_formula_on_scikit_learns_posteriors(reference):
    frames = FRAMES[:50] + 0.5
    posteriors = reference.predict_proba(frames)
    counts = posteriors.sum(axis=0)[:, None]
    alpha = counts / (counts + 16)
    adapted = gmm.adapt(as_gmm(reference), gmm.moments(frames), 16)
    np.testing.assert_allclose(adapted.means, alpha * (posteriors.T @ frames / counts) + (1 - alpha) * reference.means_)
    assert adapted.weights is reference.weights_
    assert adapted.variances is reference.covariances_


def test_em_on_groups_of_like_frames_equals_em_on_the_frames_whatever_the_padding_and_batch():
    labels = rng.integers(100, size=900)
    frames = gmm.moments(FRAMES[labels])
    groups = sum_by(labels, frames, 120)
    starts = Gmm(*(np.stack([array] * 2) for array in START))
    batch = gmm.em(starts, np.stack([groups, groups[::-1]]), 5, NO_FLOOR)
    for ours, literal in zip(batch, gmm.em(START, frames, 5, NO_FLOOR), strict=True):
        np.testing.assert_allclose(ours, [literal] * 2)


def test_fit_is_as_likely_as_scikit_learns():
    theirs = GaussianMixture(4, covariance_type="diag", random_state=0).fit(FRAMES).score(FRAMES)
    assert gmm.log_likelihood(gmm.fit(FRAMES, 4).coefficients()[None], gmm.moments(FRAMES)) > theirs - 0.02


@pytest.mark.parametrize("frames", [FRAMES[:1], FRAMES[:5], np.ones((40, 3))])
def test_too_few_distinct_frames_still_give_finite_scores(frames):
    model = gmm.fit(frames.astype(np.float32), 32)
    assert np.isfinite(gmm.log_likelihood(model.coefficients()[None], gmm.moments(FRAMES.astype(np.float32)))).all()


def test_decorrelation_undoes_a_mixing_of_the_columns():
    rng = np.random.default_rng(0)
    clusters = rng.integers(4, size=8000)
    frames = (6 * rng.standard_normal((4, 5))[clusters] + rng.standard_normal((8000, 5))) @ rng.standard_normal((5, 5))
    turned = frames @ gmm.decorrelation(frames, 4)
    assert np.cov(turned.T) == pytest.approx(np.eye(5), abs=1e-6)
    assert np.corrcoef(turned[clusters == 0].T) == pytest.approx(np.eye(5), abs=0.15)
