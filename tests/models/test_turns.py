from itertools import combinations, pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from whovox.models import turns
from whovox.models.normalise import unit

PENALTY = 10


def voices(lengths, seed=0, noise=1.0):
    rng = np.random.default_rng(seed)
    return np.concatenate([rng.normal(size=16) + rng.normal(0, noise, (length, 16)) for length in lengths])


def test_finds_each_change():
    assert turns.changes(voices([60, 80, 50, 120], noise=0.5), PENALTY) == pytest.approx([60, 140, 190], abs=turns.GRID)


@pytest.mark.parametrize("length", [0, 1, 49, 50, 51, 3000])
def test_one_voice_is_one_turn(length):
    assert turns.changes(voices([length]), PENALTY) == []


@settings(max_examples=25)
@given(st.lists(st.integers(5, 33), min_size=2, max_size=3), st.integers(0, 100))
def test_no_other_partition_is_worth_more(lengths, seed):
    steps = voices(lengths, seed, noise=0.3)

    def worth(cuts):
        runs = [unit(steps[start:stop]) for start, stop in pairwise([0, *cuts, len(steps)])]
        if cuts and min(map(len, runs)) < turns.SHORTEST:
            return -np.inf
        return sum((run.sum(axis=0) ** 2).sum() / len(run) - PENALTY for run in runs)

    places = range(turns.GRID, len(steps), turns.GRID)
    best = max(worth(cuts) for count in range(3) for cuts in combinations(places, count))
    assert worth(turns.changes(steps, PENALTY)) == pytest.approx(best)
