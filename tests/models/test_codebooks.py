import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans

from whovox.models.codebooks import lbg, nearest


def blobs(count, seed=0):
    rng = np.random.default_rng(seed)
    return (rng.normal(size=(40, 6))[rng.integers(40, size=count)] * 3 + rng.normal(size=(count, 6))).astype(np.float32)


def test_nearest_agrees_with_scipy_across_blocks():
    vectors, centroids = blobs(9000), blobs(50, seed=1)
    assert (nearest(vectors, centroids) == cdist(vectors, centroids).argmin(axis=1)).all()
    assert nearest(vectors[:0], centroids).shape == (0,)


@pytest.mark.parametrize("size", [1, 7, 64])
def test_lbg_is_about_as_good_as_k_means_and_counts_every_vector(size):
    vectors = blobs(2000) + 1000
    centroids, counts = lbg(vectors, size)
    distances = cdist(vectors, centroids, "sqeuclidean")
    assert distances.min(axis=1).sum() < 1.1 * KMeans(size, random_state=0).fit(vectors).inertia_
    assert (counts == np.bincount(distances.argmin(axis=1), minlength=size)).all()
    assert counts.min() > 0
    assert (lbg(vectors, size)[0] == centroids).all()


@pytest.mark.parametrize("distinct", [1, 2, 5, 16])
@pytest.mark.parametrize("copies", [1, 9])
def test_few_distinct_vectors_are_kept_exactly(distinct, copies):
    vectors = np.repeat(blobs(distinct), copies, axis=0)
    centroids, counts = lbg(vectors, 16)
    assert centroids.shape == (16, 6)
    assert sorted(counts) == [0] * (16 - distinct) + [copies] * distinct
    assert cdist(centroids, vectors).min(axis=1).max() < 1e-5


@pytest.mark.parametrize("vectors", [np.empty((0, 3)), np.array([[1.0, np.nan]])])
def test_nothing_to_learn_from_is_an_error(vectors):
    with pytest.raises(ValueError, match="finite"):
        lbg(vectors, 4)
