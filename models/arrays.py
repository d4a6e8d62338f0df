"""Names for the array types that signatures use, and sets of named arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]
Arrays = dict[str, NDArray[Any]]


def gathered(models: Sequence[Arrays], *names: str) -> list[NDArray[Any]]:
    """For each name, that array of every model, along a new first axis."""
    return [np.stack([model[name] for model in models]) for name in names]


def stack(models: Sequence[Arrays]) -> Arrays:
    """Many sets of like-named arrays as one set, which loads far faster than a file entry for each."""
    stacked: Arrays = {}
    for name in models[0]:
        stacked[name] = np.concatenate([np.ravel(model[name]) for model in models])
        stacked[f"{name}.shapes"] = np.array([np.shape(model[name]) for model in models], np.int64)
    return stacked


def unstack(stacked: Arrays) -> list[Arrays]:
    columns = {}
    for name in (name for name in stacked if not name.endswith(".shapes")):
        shapes = stacked[f"{name}.shapes"]
        pieces = np.split(stacked[name], np.cumsum(shapes.prod(axis=1))[:-1])
        columns[name] = [piece.reshape(shape) for piece, shape in zip(pieces, shapes.tolist(), strict=True)]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
