"""Exact search by the partial Earth Mover's Distance between speakers' histograms and a test's vectors.

With centroids p_i of count w_i, and test vectors q_j of weight v_j, the distance is the least
Σ f_ij |p_i - q_j| / Σ f_ij over flows f ≥ 0 with Σ_j f_ij ≤ w_i, Σ_i f_ij ≤ v_j and Σ f_ij = min(Σw, Σv).
"""

import math
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from whovox.models.arrays import Floats, Ints

Solver = Literal["fast", "pot"]
KEPT_VARIANCE = 0.998  # the columns that hold the rest are left out of the first bound
MOST = 65_000  # centroids a speaker: the solver names one in 16 bits
LARGEST = 1e15  # beyond this, squares overflow float32


class Index:
    """Speakers' centroids (speakers, m, d) and counts (speakers, m), ready to be searched. Threads may share one.

    Vectors are held as float32. `solver="pot"` solves every speaker with POT's network simplex, as a reference.
    """

    def __init__(self, centroids: ArrayLike, counts: ArrayLike, solver: Solver = "fast") -> None:
        self.centroids = _checked("centroids", centroids, np.float32)
        self.counts = _checked("counts", counts, np.float64)
        if self.centroids.ndim != 3 or self.counts.shape != self.centroids.shape[:2] or self.counts.shape[1] > MOST:
            raise ValueError(
                f"centroids must be (speakers, m, d) and counts (speakers, m), with m up to {MOST}, "
                f"not {self.centroids.shape} and {self.counts.shape}"
            )
        self.masses = self.counts.sum(axis=1)
        if (self.counts < 0).any() or not self.masses.all():
            raise ValueError("counts must not be negative, and every speaker needs one above zero")
        if solver not in ("fast", "pot"):
            raise ValueError(f"the solver is 'fast' or 'pot', not {solver!r}")
        self.solver = solver

    def search(self, frames: ArrayLike, top: int, weights: ArrayLike | None = None) -> list[tuple[int, float]]:
        """The `top` nearest speakers to frames (n, d), as (speaker index, distance). Ties go to the lower index."""
        if top < 1:
            raise ValueError(f"top must be at least 1, not {top}")
        distances = self._solve(*_histogram(frames, weights, self.centroids.shape[2]), top)
        return [(int(speaker), float(distances[speaker])) for speaker in np.argsort(distances, kind="stable")[:top]]

    def distances(self, frames: ArrayLike, weights: ArrayLike | None = None) -> Floats:
        """The distance to every speaker. Each frame weighs 1 unless `weights` (n,) are given."""
        return self._solve(*_histogram(frames, weights, self.centroids.shape[2]), len(self.counts))

    def _solve(self, vectors: Floats, weights: Floats, top: int) -> Floats:
        """Every speaker's distance, or a huge number for one who is certainly not among the `top`."""
        if self.solver == "pot":
            return np.array(
                [pot_distance(*one, vectors, weights) for one in zip(self.centroids, self.counts, strict=True)]
            )
        if len(vectors) == 1:
            return self._to_one_vector(vectors[0], float(weights[0]))
        from whovox.models import transport

        mass = float(weights.sum())
        flows = np.minimum(self.masses, mass)
        found: Floats = np.zeros(len(flows))
        best = np.full(top if top < len(found) else 0, transport.FAR)
        if len(best):
            blocks = _blocks(self._grid.snap(vectors, scale=-2), transport.LANES)
            transport.lower_bounds(self._grid.centroids, flows, blocks, weights, mass, found)
            found = self._grid.at_least(found)
        blocks, order = _blocks(vectors, transport.LANES), np.argsort(found)
        transport.solve_best(self.centroids, self.counts, flows, blocks, weights, mass, order, best, found)
        return found

    def _to_one_vector(self, vector: Floats, weight: float) -> Floats:
        """A lone vector fills each speaker's centroids nearest first, which spares a short job loading numba."""
        gaps = (self._occupied[at : at + 256] - vector for at in range(0, len(self._occupied) or 1, 256))
        costs = np.zeros_like(self.counts)
        costs[self.counts > 0] = np.sqrt(np.concatenate([np.vecdot(gap, gap) for gap in gaps]), dtype=np.float64)
        order = costs.argsort(axis=1)
        filled = np.minimum(np.take_along_axis(self.counts, order, 1).cumsum(axis=1), weight)
        work = np.vecdot(np.diff(filled, prepend=0), np.take_along_axis(costs, order, 1))
        return np.asarray(work / np.minimum(self.masses, weight))

    @cached_property
    def _occupied(self) -> Floats:
        return self.centroids[self.counts > 0]

    @cached_property
    def _grid(self) -> "_Grid":
        from whovox.models.transport import ROWS

        return _Grid(self.centroids, ROWS)


class _Grid:
    """The centroids' most varied columns, rounded to int16: distances there are cheap, and bound the true ones."""

    def __init__(self, centroids: Floats, tile: int) -> None:
        speakers, m, width = centroids.shape
        rows = centroids.reshape(-1, width)
        spread = rows[:: 1 + len(rows) // 4096].var(axis=0, dtype=np.float64)
        columns = np.argsort(-spread)
        kept = int(np.searchsorted(np.cumsum(spread[columns]), KEPT_VARIANCE * spread.sum())) + 1
        self.columns = columns[: kept + kept % 2]
        self.low, self.high = rows.min(axis=0)[self.columns], rows.max(axis=0)[self.columns]
        # A diagonal of 32,000 steps: twice the way from the middle fits int16, and a squared distance int32.
        self.step = max(float(np.linalg.norm(self.high - self.low)) / 32_000, 1 / LARGEST)
        filled_up = np.arange(m + -m % tile) % m
        self.centroids = np.empty((speakers, len(filled_up), (len(self.columns) + 1) // 2 + 1), np.int32)
        for first in range(0, speakers, 64):
            self.centroids[first : first + 64] = self.snap(centroids[first : first + 64, filled_up])

    def snap(self, vectors: Floats, scale: int = 1) -> Ints:
        """Grid points times `scale`, two columns to an int32, and last their squared length.

        Clipping to the centroids' box only brings a vector nearer to them.
        """
        inside = vectors[..., self.columns].clip(self.low, self.high) - self.low
        steps = np.rint((inside - (self.high - self.low) / 2) / self.step).astype(np.int32)
        points = np.zeros((*vectors.shape[:-1], self.centroids.shape[2]), np.int32)
        points.view(np.int16)[..., : len(self.columns)] = scale * steps
        points[..., -1] = np.vecdot(steps, steps)
        return points

    def at_least(self, distances: Floats) -> Floats:
        """What distances on the grid promise of the true ones: rounding moves a gap by a step a column at most."""
        return (distances - 1.01 * math.sqrt(len(self.columns))) * self.step


def _blocks(rows: NDArray[Any], lanes: int) -> NDArray[Any]:
    """Rows (n, d) as blocks (n / lanes, d, lanes), filled up with repeats."""
    return rows.take(np.arange(-(-len(rows) // lanes) * lanes).reshape(-1, lanes), 0, mode="clip").swapaxes(1, 2).copy()


def pot_distance(centroids: Floats, counts: Floats, vectors: Floats, weights: Floats) -> float:
    """One distance by `ot.emd2`. A free extra point on the lighter side takes up the difference in mass."""
    import ot
    from scipy.spatial.distance import cdist

    costs = cdist(centroids, vectors)
    if counts.sum() < weights.sum():
        costs, counts, weights = costs.T, weights, counts
    costs = np.concatenate([costs, np.zeros((len(costs), 1))], axis=1)
    demand = np.append(weights, counts.sum() - weights.sum())
    work, log = ot.emd2(counts, demand, np.ascontiguousarray(costs), numItermax=10**9, log=True)
    if log["warning"]:
        raise ValueError(f"POT found no optimal flow: {log['warning']}")
    return float(work / weights.sum())


def _checked(name: str, values: ArrayLike, dtype: type[np.floating]) -> Floats:
    array = np.asarray(values)
    if array.size and not -LARGEST <= float(array.min()) <= float(array.max()) <= LARGEST:
        raise ValueError(f"{name} must be finite, and within ±{LARGEST:g}")
    return np.require(array, dtype, ["C", "W", "A"])  # one layout, so that one compiled form serves every caller


def _histogram(frames: ArrayLike, weights: ArrayLike | None, width: int) -> tuple[Floats, Floats]:
    """The distinct frames, and the weight of each."""
    vectors = _checked("frames", frames, np.float32)
    if vectors.ndim != 2 or vectors.shape[1] != width or not vectors.size:
        raise ValueError(f"frames must be (n, {width}) with n above zero, not {vectors.shape}")
    each = np.ones(len(vectors)) if weights is None else _checked("weights", weights, np.float64)
    if each.shape != vectors.shape[:1] or each.min() <= 0:
        raise ValueError("weights must hold one number above zero for each frame")
    if len(vectors) == 1:
        return vectors, each
    rows = vectors.view(f"V{vectors[0].nbytes}").ravel()
    _, firsts, inverse = np.unique(rows, return_index=True, return_inverse=True)
    return vectors[firsts], np.bincount(inverse, each).astype(np.float64, copy=False)
