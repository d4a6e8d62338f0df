"""Gaussian mixtures with diagonal covariances: EM, MAP and likelihoods.

Data are *moments*: a row [count, Σx, Σx²] for each group of frames. A frame is a group of one, which gives
ordinary EM. The frames of a larger group share their responsibilities. Leading axes hold independent problems.
"""

from typing import NamedTuple

import numpy as np

from whovox.models.arrays import Floats
from whovox.models.codebooks import lbg, nearest, sum_by

FLOOR = 0.01  # the least variance, as a share of the data's own
TINY = 1e-6  # a count that stands for none


class Gmm(NamedTuple):
    weights: Floats
    means: Floats
    variances: Floats

    def coefficients(self) -> Floats:
        """(..., mixtures, 1 + 2d): the product with a frame's moments is each component's weighted log density."""
        slopes = self.means / self.variances
        offsets = np.log(self.weights) - 0.5 * (np.log(2 * np.pi * self.variances) + self.means * slopes).sum(axis=-1)
        return np.concatenate([offsets[..., None], slopes, -0.5 / self.variances], axis=-1)


def moments(frames: Floats) -> Floats:
    return np.concatenate([np.ones_like(frames[:, :1]), frames, frames**2], axis=1)


def variance_floor(frames: Floats) -> Floats:
    floor: Floats = np.maximum(FLOOR * frames.var(axis=0), TINY)
    return floor


def estimate(sums: Floats, floor: Floats) -> Gmm:
    """The M step: the mixture whose components have these moments. One without data keeps a negligible weight."""
    counts, width = np.maximum(sums[..., :1], TINY), sums.shape[-1] // 2
    means, squares = sums[..., 1 : 1 + width] / counts, sums[..., 1 + width :] / counts
    return Gmm(counts[..., 0] / counts.sum(axis=-2), means, np.maximum(squares - means**2, floor))


def expect(model: Gmm, groups: Floats) -> Floats:
    """The E step: the moments that fall to each component. A row of zeros is padding."""
    shares = model.coefficients() @ groups.mT
    shares /= np.maximum(groups[..., None, :, 0], TINY)
    _exponentiate(shares)
    shares /= shares.sum(axis=-2, keepdims=True)
    return shares @ groups


def em(model: Gmm, groups: Floats, passes: int, floor: Floats, prior: Floats | float = 0) -> Gmm:
    """`prior` is moments that each component is given on top of its share, to steady one that gets few frames."""
    for _ in range(passes):
        model = estimate(expect(model, groups) + prior, floor)
    return model


def fit(frames: Floats, mixtures: int, passes: int = 10) -> Gmm:
    """Maximum likelihood from an LBG start. Deterministic."""
    groups, floor = moments(frames.astype(np.float64)), variance_floor(frames)
    start = estimate(sum_by(nearest(frames, lbg(frames, mixtures)[0]), groups, mixtures), floor)
    return Gmm(*(array.astype(frames.dtype) for array in em(start, groups, passes, floor)))


def decorrelation(frames: Floats, mixtures: int) -> Floats:
    """A matrix that makes frames suit diagonal Gaussians: uncorrelated, both overall and within a component."""
    variances, axes = np.linalg.eigh(np.cov(frames.T))
    turned = (frames @ axes).astype(frames.dtype)
    model = fit(turned, mixtures)
    scales = np.maximum(variances, TINY) ** -0.5
    residuals = (turned - model.means[(moments(turned) @ model.coefficients().T).argmax(axis=1)]) * scales
    return np.asarray(axes * scales @ np.linalg.eigh(np.cov(residuals.T))[1], frames.dtype)


def adapt(prior: Gmm, groups: Floats, relevance: float) -> Gmm:
    """MAP adaptation of the means alone: (Σx + relevance · prior mean) / (count + relevance)."""
    sums = expect(prior, groups)
    means = (sums[..., 1 : 1 + prior.means.shape[-1]] + relevance * prior.means) / (sums[..., :1] + relevance)
    return prior._replace(means=means)


def log_likelihood(coefficients: Floats, frames: Floats) -> Floats:
    """The mean log density of the frames' moments under each of the models (models, mixtures, 1 + 2d)."""
    _, mixtures, width = coefficients.shape
    step = max(1, 2**18 // (mixtures * len(frames)))  # models at a time, which bounds memory
    means = []
    for first in range(0, len(coefficients), step):
        densities = (coefficients[first : first + step].reshape(-1, width) @ frames.T).reshape(
            -1, mixtures, len(frames)
        )
        peaks = _exponentiate(densities)
        means.append((np.log(densities.sum(axis=1)) + peaks[:, 0]).mean(axis=1, dtype=np.float64))
    return np.concatenate(means)


def _exponentiate(logs: Floats) -> Floats:
    """In place, relative to the best component, whose logs are returned."""
    peaks: Floats = logs.max(axis=-2, keepdims=True)
    logs -= peaks
    np.exp(np.maximum(logs, -50, out=logs), out=logs)  # subnormal numbers are slow
    return peaks
