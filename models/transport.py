"""The compiled half of the EMD search: distances, lower bounds and an exact transport solver.

All compiled code stays in this one file, because numba's cache does not notice edits to another.
"""

import logging
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils, event
from numba.extending import intrinsic

from whovox.models.arrays import Floats, Ints

LANES = 16  # test vectors that share a SIMD register (or several narrower ones)
ROWS = 8 if binding.get_host_cpu_features().get("avx512f") else 4  # as many running sums as stay in registers
ROUNDING = 1e-5  # a bound rules a speaker out only by more than this share, far above float32's error
DUST = 1e-12  # the share of the test's weight that fractional counts may leave unplaced
FAR = 1e100  # stands for infinity, which fast-math code may not hold
INDEX = 2**16 - 1  # the bits of a path that name a centroid
NO_PATH = int(np.float64(FAR).view(np.int64)) & ~INDEX


class _Announcer(event.Listener):
    """Says once that a compile is under way. Loading from the cache raises no event."""

    said = False

    def on_start(self, started: Any) -> None:
        if not self.said and started.data["dispatcher"].py_func.__module__ == __name__:
            self.said = True
            logging.getLogger(__name__).warning("Compiling the EMD solver: a few seconds, on the first run only")

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _Announcer())


def _compiled(function: Callable[..., Any]) -> Any:
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "nsz", "nnan", "ninf"}}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # neither the package's folder nor the user's cache can be written
        return numba.njit(**options)(function)


def _add_column(builder: Any, total: Any, left: Any, right: Any) -> Any:
    """total + (left - right)² in every float lane. An int32 lane holds two int16 values, and gains both products."""
    if total.type.element == ir.FloatType():
        gap = builder.fsub(left, right)
        return builder.fadd(total, builder.fmul(gap, gap, flags=["contract"]), flags=["contract"])
    halves, wholes = (ir.VectorType(ir.IntType(bits), 2 * LANES) for bits in (16, 32))
    both = builder.mul(*(builder.sext(builder.bitcast(side, halves), wholes) for side in (left, right)))
    even, odd = (builder.shuffle_vector(both, both, total.type(list(range(i, 2 * LANES, 2)))) for i in (0, 1))
    return builder.add(total, builder.add(even, odd))


def _lower_sweep(_: Any, centroids: Any, block: Any, squares: Any, least: Any) -> Any:
    """squares[i, l] = |centroids[i] - block[:, l]|² unless `squares` is None, and least[l] is the smallest over i.

    Written as LLVM vectors because the auto-vectoriser does not keep a tile of sums in registers. Unlike a
    matrix product it never leaves the L1 cache, and takes true differences, which stay exact near zero.
    Integers are exact anyway, so for them it sums products, which is quicker, starting from a centroid's last column.
    Their centroids must be a multiple of ROWS.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector = ir.VectorType(context.get_value_type(centroids.dtype), LANES)
        integers = ir.VectorType(ir.IntType(32), LANES)
        points = context.make_array(centroids)(context, builder, values[0])
        count, width = cgutils.unpack_tuple(builder, points.shape)
        index, whole = count.type, centroids.dtype == types.int32
        depth = builder.sub(width, index(int(whole)))

        def lanes(argument: int, row: Any) -> Any:
            array = context.make_array(signature.args[argument])(context, builder, values[argument])
            return builder.gep(builder.bitcast(array.data, vector.as_pointer()), [row])

        def spread(row: Any, column: Any) -> Any:
            value = builder.load(builder.gep(points.data, [builder.add(builder.mul(row, width), column)]))
            value = builder.insert_element(vector(None), value, index(0))
            return builder.shuffle_vector(value, value, integers(None))

        def smaller(left: Any, right: Any, bits: Any) -> Any:
            below = builder.icmp_signed("<", builder.bitcast(left, bits), builder.bitcast(right, bits))
            return builder.select(below, left, right)

        # Floats that are not negative sort as their bits do.
        smallest = cgutils.alloca_once_value(builder, builder.bitcast(integers([2**31 - 1] * LANES), vector))
        with cgutils.for_range_slice(builder, index(0), count, index(ROWS)) as (first, _):
            rows = [builder.add(first, index(i)) for i in range(ROWS)]
            if not whole:
                rows = [smaller(row, builder.sub(count, index(1)), index) for row in rows]
            sums = [cgutils.alloca_once_value(builder, spread(row, depth) if whole else vector(None)) for row in rows]
            with cgutils.for_range(builder, depth) as loop:
                column = builder.load(lanes(1, loop.index), align=4)
                for row, total in zip(rows, sums, strict=True):
                    builder.store(_add_column(builder, builder.load(total), column, spread(row, loop.index)), total)
            for row, total in zip(rows, sums, strict=True):
                builder.store(smaller(builder.load(total), builder.load(smallest), integers), smallest)
                if squares != types.none:
                    builder.store(builder.load(total), lanes(2, row), align=4)
        builder.store(builder.load(smallest), lanes(3, index(0)), align=4)

    return types.void(centroids, block, squares, least), emit


_sweep: Any = intrinsic(_lower_sweep)


@_compiled
def _uncapped(squares: Floats, weights: Floats, mass: float, flow: float) -> tuple[float, float]:
    """The work if centroids never filled up, which is a lower bound; `squares` become distances in place.

    Of a heavier test only the cheapest `flow` counts. The second value is about where that ends: any keeps it a bound.
    """
    low, cutoff, work = 0.0, 0.0, 0.0
    for j in range(len(squares)):
        squares[j] = np.sqrt(squares[j])
    if flow == mass:
        for j in range(len(weights)):
            work += weights[j] * squares[j]
        return work, FAR
    for j in range(len(weights)):
        cutoff = max(cutoff, squares[j])
    for _ in range(80):
        if low > 0.999 * cutoff:
            break
        middle, within = float(np.float32((low + cutoff) / 2)), 0.0
        for j in range(len(weights)):
            within += weights[j] * (squares[j] <= middle)
        low, cutoff = (middle, cutoff) if within < flow else (low, middle)
    for j in range(len(weights)):
        work += weights[j] * min(squares[j] - cutoff, 0.0)
    return work + cutoff * flow, cutoff


@_compiled
def lower_bounds(grid: Ints, flows: Floats, blocks: Ints, weights: Floats, mass: float, out: Floats) -> None:
    """A lower bound on each speaker's distance, from points on an integer grid, as |p|² - 2 p·q + |q|²."""
    least, nearest = np.empty(LANES, np.int32), np.empty(len(blocks) * LANES, np.float32)
    for speaker in range(len(grid)):
        for block in range(len(blocks)):
            _sweep(grid[speaker], blocks[block], None, least)
            for lane in range(LANES):
                nearest[block * LANES + lane] = least[lane] + blocks[block, -1, lane]
        out[speaker] = _uncapped(nearest, weights, mass, flows[speaker])[0] / flows[speaker]


@_compiled
def _measure_edges(cost: Floats, members: Ints, size: int, at: int, edges: Floats) -> None:
    """The cheapest move of a member of `at` to each other centroid. Four at a time, since the stores are the cost."""
    for k in range(len(edges)):
        edges[at, k] = 1e30
    for first in range(0, size, 4):
        a, b = members[at, first], members[at, min(first + 1, size - 1)]
        c, d = members[at, min(first + 2, size - 1)], members[at, min(first + 3, size - 1)]
        p, q, r, s = cost[a, at], cost[b, at], cost[c, at], cost[d, at]
        for k in range(len(edges)):
            edges[at, k] = min(edges[at, k], cost[a, k] - p, cost[b, k] - q, cost[c, k] - r, cost[d, k] - s)


@_compiled
def _repair(cost: Floats, home: Ints, weights: Floats, excess: Floats, work: float, limit: float, dust: float) -> float:
    """The least work, from every vector at its cheapest centroid `home`; FAR once it is sure to pass `limit`.

    Overfull centroids shed weight along shortest paths (Dijkstra) in the graph of centroids, where an edge costs
    the cheapest move of one member. Prices keep edges non-negative, and give a lower bound that only rises.
    A path is held as the bits of its length, with a centroid's index in the lowest: one integer `min` picks both.
    """
    n, m = cost.shape
    price, paths, shut = np.empty(m, np.float64), np.empty(m, np.intp), np.empty(m, np.intp)
    size, stale, mover = np.empty(m, np.intp), np.empty(m, np.intp), np.empty(m, np.intp)
    members, amounts, edges = np.empty((m, n), np.uint32), np.empty((m, n), np.float64), np.empty((m, m), np.float32)
    first_hop = np.empty(n, np.intp)
    for i in range(m):
        price[i], size[i], stale[i] = 0, 0, True
    for j in range(n):
        i = home[j]
        members[i, size[i]], amounts[i, size[i]] = j, weights[j]
        size[i] += 1

    for _ in range(100 * m * (n + m)):
        bound, fullest = work, 0
        for i in range(m):
            bound += price[i] * excess[i]
            fullest = max(fullest, int(np.float64(excess[i]).view(np.int64)) & ~INDEX | i)
            paths[i], shut[i] = NO_PATH, 0
        if bound > limit:
            return FAR
        at = source = fullest & INDEX
        if excess[source] <= dust:
            break

        paths[at], shortest, length = 0, 0, 0.0
        while excess[at] >= 0 and shortest < NO_PATH:
            if stale[at]:
                _measure_edges(cost, members, size[at], at, edges)
            stale[at], shut[at], base, shortest = False, NO_PATH, length - price[at], NO_PATH
            for k in range(m):
                through = int(np.float64(base + edges[at, k] + price[k]).view(np.int64)) & ~INDEX
                path = paths[k] = min(paths[k], max(through, shut[k]) | at)
                shortest = min(shortest, max(path & ~INDEX | k, shut[k]))
            at, length = shortest & INDEX, np.int64(shortest & ~INDEX).view(np.float64)
        if shortest >= NO_PATH:
            break
        for i in range(m):
            price[i] += np.maximum(length - np.int64(paths[i] & ~INDEX).view(np.float64), 0.0)

        k = at
        while k != source:
            i, member = paths[k] & INDEX, 0
            while cost[members[i, member], k] - cost[members[i, member], i] > edges[i, k]:
                member += 1
            mover[k], first_hop[members[i, member]], k = member, k, i
        amount, k = min(excess[source], -excess[at]), at
        while k != source:
            # A vector that would move twice moves once, or a sliver of it on the way could throttle the path for ever.
            hop = first_hop[members[paths[k] & INDEX, mover[k]]]
            paths[k], mover[k] = paths[hop], mover[hop]
            amount, k = min(amount, amounts[paths[k] & INDEX, mover[k]]), paths[k] & INDEX
        excess[source] -= amount
        excess[at] += amount
        k = at
        while k != source:
            i, member = paths[k] & INDEX, mover[k]
            j, slot = members[i, member], size[k]
            for other in range(size[k]):
                slot = min(slot, other if members[k, other] == j else n)
            if slot == size[k]:
                members[k, slot], amounts[k, slot], here = j, 0, cost[j, k]
                size[k] += 1
                for other in range(m):
                    edges[k, other] = np.minimum(edges[k, other], cost[j, other] - here)
            amounts[k, slot] += amount
            amounts[i, member] -= amount
            if amounts[i, member] <= 0:
                size[i] -= 1
                members[i, member], amounts[i, member], stale[i] = members[i, size[i]], amounts[i, size[i]], True
            work += amount * (np.float64(cost[j, k]) - cost[j, i])
            k = i
    else:
        raise ValueError("the transport problem did not settle")
    return max(work, 0.0)


@_compiled
def solve_best(
    centroids: Floats,
    counts: Floats,
    flows: Floats,
    blocks: Floats,
    weights: Floats,
    mass: float,
    order: Ints,
    best: Floats,
    out: Floats,
) -> None:
    """Turn the lower bounds in `out` into distances, in `order`. A speaker beyond `best`, kept sorted, may get FAR.

    What a heavier test has to spare goes to one more centroid, equally far from every vector.
    """
    m, n = centroids.shape[1], len(weights)
    squares, nearest = np.empty((len(blocks), m, LANES), np.float32), np.empty(len(blocks) * LANES, np.float32)
    home, excess = np.empty(n, np.intp), np.empty(m + 1, np.float64)
    for speaker in order:
        limit, flow = best[-1] * (1 + ROUNDING) if len(best) else FAR, flows[speaker]
        promise, out[speaker] = out[speaker], FAR
        if promise > limit:
            continue
        for block in range(len(blocks)):
            _sweep(centroids[speaker], blocks[block], squares[block], nearest[block * LANES :])
        work, cutoff = _uncapped(nearest, weights, mass, flow)
        if work > limit * flow:
            continue
        cost = np.empty((n, m + (flow < mass)), np.float32)
        for i in range(m):
            excess[i] = -counts[speaker, i]
        excess[m] = flow - mass
        for j in range(n):
            found, least = m - 1, nearest[j]
            for i in range(m):
                distance = cost[j, i] = np.sqrt(squares[j // LANES, i, j % LANES])
                found = min(found, i if distance == least else m)
            if flow < mass:
                cost[j, m] = cutoff
            home[j] = found if least <= cutoff else m
            excess[home[j]] += weights[j]
        distance = out[speaker] = _repair(cost, home, weights, excess, work, limit * flow, DUST * mass) / flow
        for rank in range(len(best)):
            best[rank], distance = min(best[rank], distance), max(best[rank], distance)
