"""Vector quantization: LBG codebooks (Linde, Buzo and Gray) and nearest-centroid coding."""

import numpy as np

from whovox.models.arrays import Floats, Ints

BLOCK = 4096  # vectors scored at once, which bounds memory
SETTLED = 0.005  # refinement stops when a pass takes less than this share off the distortion
MAX_PASSES = 30


def nearest(vectors: Floats, centroids: Floats) -> Ints:
    """The index of each vector's nearest centroid, by Euclidean distance."""
    # In float64, so that the BLAS kernel which a block's size selects does not decide near ties.
    return _assign(np.asarray(vectors, np.float64), np.asarray(centroids, np.float64))


def sum_by(labels: Ints, rows: Floats, size: int) -> Floats:
    """The sum of the rows that carry each label in range(size)."""
    width = rows.shape[1]
    cells = labels[:, None] * width + np.arange(width)
    return np.bincount(cells.ravel(), rows.ravel(), size * width).reshape(size, width).astype(np.float64)


def lbg(vectors: Floats, size: int) -> tuple[Floats, Ints]:
    """`size` centroids, and how many vectors lie nearest to each. Deterministic.

    With fewer distinct vectors than that, the spare centroids repeat the others and have a count of zero.
    """
    if size < 1 or not len(vectors) or not np.isfinite(vectors).all():
        raise ValueError("a codebook needs at least one centroid and one vector, and finite values")
    mean = np.mean(vectors, axis=0, dtype=np.float64)
    points = (vectors - mean).astype(np.float32)
    centroids = np.zeros_like(points[:1])
    labels: Ints = np.zeros(len(points), np.intp)
    while (before := len(centroids)) < size:
        centroids, labels = _refine(points, _split(points, centroids, labels, size))
        if len(centroids) <= before:
            break
    book = np.resize((centroids + mean).astype(np.float32), (size, points.shape[1]))
    return book, np.bincount(nearest(vectors, book[: len(centroids)]), minlength=size)


def _assign(vectors: Floats, centroids: Floats) -> Ints:
    half_norms = 0.5 * np.einsum("ij,ij->i", centroids, centroids)
    labels = np.empty(len(vectors), np.intp)
    for start in range(0, len(vectors), BLOCK):
        closeness = vectors[start : start + BLOCK] @ centroids.T
        closeness -= half_norms
        labels[start : start + BLOCK] = closeness.argmax(axis=1)
    return labels


def _split(points: Floats, centroids: Floats, labels: Ints, size: int) -> Floats:
    """Halve the cells of most distortion, each across the line to its farthest member."""
    residuals = points - centroids[labels]
    errors = np.einsum("ij,ij->i", residuals, residuals)
    distortion = np.bincount(labels, errors)
    cells = np.argsort(-distortion, kind="stable")[: min(size - len(centroids), np.count_nonzero(distortion))]
    farthest = np.lexsort((errors, labels))[np.cumsum(np.bincount(labels)) - 1]
    step = 0.05 * residuals[farthest[cells]]
    grown = np.concatenate([centroids, centroids[cells] + step])
    grown[cells] -= step
    return grown


def _refine(points: Floats, centroids: Floats) -> tuple[Floats, Ints]:
    """Lloyd's iteration. Cells that run empty are dropped, and the next split replaces them."""
    energy, previous = np.einsum("ij,ij->", points, points, dtype=np.float64), np.inf
    for _ in range(MAX_PASSES):
        labels = _assign(points, centroids)
        counts = np.bincount(labels)
        used = counts > 0
        means = sum_by(labels, points, len(counts))[used] / counts[used, None]
        centroids = means.astype(np.float32)
        distortion = max(energy - counts[used] @ np.einsum("ij,ij->i", means, means), 0)
        if distortion >= previous * (1 - SETTLED):
            break
        previous = distortion
    return centroids, (np.cumsum(used) - 1)[labels]
