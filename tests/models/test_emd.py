import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import linprog
from scipy.spatial.distance import cdist

from whovox.models import emd
from whovox.models.emd import Index


def random_case(seed):
    """Small problems that mix what breaks solvers: ties, zero and fractional counts, and either side heavier."""
    rng = np.random.default_rng(seed)
    speakers, m, n, width = (
        int(rng.choice(sizes)) for sizes in ([1, 3, 12], [1, 2, 9, 33], [1, 2, 17, 70], [1, 3, 25])
    )
    points = rng.normal(size=(speakers * m + n, width)) * rng.choice([1e-4, 1, 1e4]) ** rng.integers(2, size=width)
    if rng.random() < 0.4:
        points = np.sign(points) * rng.integers(3, size=points.shape)
    points = (points + rng.choice([0, 500])).astype(np.float32)
    centroids, frames = points[n:].reshape(speakers, m, width), points[:n]
    if rng.random() < 0.3:
        frames = centroids[0, rng.integers(m, size=n)]
    if rng.random() < 0.2:
        frames[0] *= 1000
    counts = rng.integers(rng.choice([2, 5, 40]), size=(speakers, m)).astype(float)
    counts[np.arange(speakers), rng.integers(m, size=speakers)] += 1
    weights = rng.uniform(0.01, 2, n) if rng.random() < 0.3 else None
    if rng.random() < 0.4:
        counts *= rng.uniform(0.01, 1, counts.shape)
    if rng.random() < 0.3:
        counts *= (n if weights is None else weights.sum()) / counts.sum(axis=1, keepdims=True)
    return centroids, counts, frames, weights


def test_the_fast_solver_equals_pot():
    for seed in range(600):
        centroids, counts, frames, weights = random_case(seed)
        expected = Index(centroids, counts, solver="pot").distances(frames, weights)
        index = Index(centroids, counts)
        distances = index.distances(frames, weights)
        tolerance = 1e-9 * cdist(centroids[0], frames).max()
        np.testing.assert_allclose(distances, expected, rtol=1e-5, atol=tolerance, err_msg=f"seed {seed}")
        for top in (1, 4):
            speakers, found = zip(*index.search(frames, top, weights), strict=True)
            np.testing.assert_allclose(found, np.sort(distances)[:top], atol=tolerance, err_msg=f"seed {seed}")
            assert list(found) == list(distances[list(speakers)])


@pytest.mark.parametrize("solver", ["fast", "pot"])
@pytest.mark.parametrize("n", [1, 6, 30])
def test_both_solvers_equal_the_linear_programme(solver, n):
    rng = np.random.default_rng(n)
    centroids, counts, frames = rng.normal(size=(4, 2)), np.array([3, 0, 1.5, 4]), rng.integers(3, size=(n, 2))
    limits = np.vstack([np.repeat(np.eye(4), n, axis=1), np.tile(np.eye(n), 4)])
    flow = min(counts.sum(), n)
    best = linprog(cdist(centroids, frames).ravel(), limits, [*counts, *[1] * n], np.ones((1, 4 * n)), [flow])
    assert Index([centroids], [counts], solver).search(frames, 5) == [(0, pytest.approx(best.fun / flow, rel=1e-6))]


def test_ties_go_to_the_lower_index():
    rng = np.random.default_rng(0)
    centroids = rng.normal(size=(2, 8, 3))[[1, 0, 1, 0, 0, 1, 0]]
    found = Index(centroids, np.full((7, 8), 3)).search(centroids[1, rng.integers(8, size=20)], 3)
    assert [speaker for speaker, _ in found] == [1, 3, 4]


def test_an_empty_gallery_gives_no_match():
    assert Index(np.empty((0, 4, 3)), np.empty((0, 4))).search(np.ones((2, 3)), 4) == []


@pytest.mark.parametrize("solver", ["fast", "pot"])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, 1e300])
@pytest.mark.parametrize("name", ["centroids", "counts", "frames", "weights"])
def test_non_finite_input_is_an_error(solver, bad, name):
    given = {
        "centroids": np.ones((2, 3, 4)),
        "counts": np.ones((2, 3)),
        "frames": np.ones((5, 4)),
        "weights": np.ones(5),
    }
    given[name].flat[-1] = bad
    with pytest.raises(ValueError, match=f"{name} must be finite"):
        Index(given["centroids"], given["counts"], solver).search(given["frames"], 1, given["weights"])


@pytest.mark.parametrize(
    ("counts", "frames", "top", "message"),
    [
        ([[1, 1, 1]], (5, 4), 1, "counts"),
        ([[0, 0]], (5, 4), 1, "above zero"),
        ([[3, -1]], (5, 4), 1, "negative"),
        ([[1, 1]], (0, 4), 1, "frames"),
        ([[1, 1]], (5, 3), 1, "frames"),
        ([[1, 1]], (5, 4), 0, "top"),
    ],
)
def test_input_that_does_not_fit_is_an_error(counts, frames, top, message):
    with pytest.raises(ValueError, match=message):
        Index(np.ones((1, 2, 4)), counts).search(np.ones(frames), top)


def test_with_nowhere_to_write_beside_the_code_the_compile_is_announced_and_happens_once(tmp_path):
    shutil.copy(Path(emd.__file__).with_name("transport.py"), tmp_path)
    (tmp_path / "__pycache__").touch()  # a file in the folder's place stops root too
    script = (
        "import transport, whovox.models; whovox.models.transport = transport; from whovox.models.emd import Index;"
        "print(Index([[[0]], [[5]]], [[1], [1]]).search([[4], [9]], 1))"
    )
    home = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "LOCALAPPDATA"], str(tmp_path / "home"))
    env = os.environ | home | {"NUMBA_CACHE_DIR": "", "PYTHONPATH": str(tmp_path)}
    runs = [subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True) for _ in range(2)]
    assert [run.stdout for run in runs] == ["[(1, 1.0)]\n"] * 2
    assert [run.stderr.count("Compiling") for run in runs] == [1, 0]
