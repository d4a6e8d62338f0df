"""Which channels of a recording carry different parties."""

import numpy as np

from whovox.models.arrays import Floats

ENVELOPE_S = 0.05
SAME_SOUND = 0.5  # the correlation of loudness above which two channels count as one
SILENT = 0.01  # the share of the liveliest channel's swing below which a channel carries nothing


def envelopes(samples: Floats, rate: int) -> Floats:
    """The loudness of each channel in steps of 50 ms."""
    size = max(1, round(rate * ENVELOPE_S))
    steps = samples[: len(samples) // size * size].T.reshape(samples.shape[1], -1, size)
    loudness: Floats = np.ascontiguousarray(steps).std(axis=2).T
    return loudness


def parties(loudness: Floats) -> dict[int, int]:
    """For each party, the lowest channel that carries it and the channel that carries it loudest."""
    if len(loudness) < 2:
        return {0: 0}
    floor, peak = np.percentile(loudness, 10, axis=0), np.sort(loudness, axis=0)[-min(len(loudness), 5)]
    swing = np.where(peak > 2 * floor, peak - floor, 0)  # steady hiss is no party either
    groups: dict[int, list[int]] = {}
    for channel in np.argsort(-swing, kind="stable").tolist():
        if swing[channel] > SILENT * swing.max():
            alike = (other for other in groups if _agree(loudness[:, [other, channel]] / peak[[other, channel]]))
            groups.setdefault(next(alike, channel), []).append(channel)
    return dict(sorted((min(group), loudest) for loudest, group in groups.items())) or {0: 0}


def _agree(pair: Floats) -> bool:
    active = pair[pair.max(axis=1) > 0.1]  # shared silence says nothing
    centred = active - active.mean(axis=0)
    return bool(centred[:, 0] @ centred[:, 1] >= SAME_SOUND * np.prod(np.linalg.norm(centred, axis=0)))
