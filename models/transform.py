"""The `transform` quantizer: a classified transform and one vector-quantizer index a byte (docs/link.md).

A packet is cut into blocks of 8 frames. Each sends its level and a state, which names a mean, a frequency basis and
the expected size of every coefficient. Both ends sort the packet's coefficients by those sizes, which are integers,
and spend the remaining bytes down that order, on ever longer vectors.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from whovox.models import fbank
from whovox.models.arrays import Arrays, Floats, Ints, Mask
from whovox.models.errors import UsageError

BLOCK = 8
PACKET = 48
HEADER = 2  # bytes a block: level, state
MIN_BITS, MAX_BITS = 8 * HEADER, 640
CLASSES, PATTERNS = 32, 8  # a state is one of each
LENGTHS = np.array([1, 2, 3, 4, 6, 8, 12, 16])  # coefficients that share a byte, for each codebook
STEPS = 12  # of a size, for each halving of the deviation: one bit's worth
DEVIATIONS = (2.0 ** (10 - np.arange(256) / STEPS)).astype(np.float32)
# How many steps above the water level a coefficient must be to earn each codebook.
EARNED = np.array([66, 37, 25, 17, 10, 6, 3, 0])
PAUSE_STEPS = 12  # a block without speech is coded this much more coarsely
RANGE_NATS = 13.0  # bands further below the packet's peak are not worth bits
HISS = (2 * np.log(np.maximum(fbank.CENTRES_HZ, 150) / 8000)).astype(np.float32)  # the shape of white noise
UPPER_WEIGHT = 1.0
WHITEN = 0.5
ACTIVITY = 4.0

TIME = np.cos(np.pi * np.outer(np.arange(BLOCK), np.arange(BLOCK) + 0.5) / BLOCK).astype(np.float32)
TIME /= np.linalg.norm(TIME, axis=1, keepdims=True)


class Transform:
    """Codes packets of 1 to 48 frames, each on its own, in at most `bits_per_frame` a frame."""

    def __init__(self, tables: Arrays, bits_per_frame: float = 47) -> None:
        if not MIN_BITS <= bits_per_frame <= MAX_BITS:
            raise UsageError(f"the transform quantizer takes {MIN_BITS} to {MAX_BITS} bits a frame")
        self._bits_per_frame = bits_per_frame
        self._front = _Front(tables)
        self._classifier = _Classifier(tables)
        self._means, self._bases = (tables[name].astype(np.float32) for name in ("means", "bases"))
        self._sizes = tables["sizes"]
        self._profile = tables["profile"].astype(np.intp)
        self._precisions = DEVIATIONS[self._sizes].reshape(CLASSES, PATTERNS, -1) ** -2
        self._log_volumes = -np.log(self._precisions).sum(axis=2)
        self._words = tables["words"].astype(np.float32)
        self._searches = np.concatenate([self._words, -(self._words**2).sum(2, keepdims=True) / 2], 2).mT.copy()
        self._plan = lru_cache(maxsize=PACKET)(self._make_plan)

    def encode(self, frames: Floats, speech: Mask) -> bytes:
        plan = self._plan(len(frames))
        levels, blocks = self._front.split(frames)
        classes = self._classifier(blocks)
        coefficients = ((blocks - self._means[classes]) @ self._bases[classes]).reshape(len(blocks), -1)
        misfits = (self._precisions[classes] @ (coefficients**2)[:, :, None])[:, :, 0] + self._log_volumes[classes]
        states = classes * PATTERNS + misfits.argmin(axis=1)
        chosen, deviations = self._order(states, speech, len(plan.slots))
        vectors = plan.blank.copy()
        vectors.put(plan.slots, coefficients.take(chosen) / deviations)
        closeness = np.empty((len(vectors), 256), np.float32)
        for book, rows in plan.rows:
            np.dot(vectors[rows], self._searches[book], out=closeness[rows])
        return np.concatenate([levels, states, closeness.argmax(axis=1)]).astype(np.uint8).tobytes()

    def decode(self, payload: bytes, speech: Mask) -> Floats:
        plan = self._plan(len(speech))
        count = -(-len(speech) // BLOCK)
        if len(payload) != (expected := HEADER * count + len(plan.blank)):
            raise ValueError(f"a packet of {len(speech)} frames has {expected} bytes, not {len(payload)}")
        octets = np.frombuffer(payload, np.uint8).astype(np.intp)
        levels, states, indices = octets[:count], octets[count : 2 * count], octets[2 * count :]
        chosen, deviations = self._order(states, speech, len(plan.slots))
        coefficients = np.zeros((count, *self._means.shape[1:]), np.float32)
        coefficients.put(chosen, self._words.take(plan.origins + indices[plan.owners] * LENGTHS[-1]) * deviations)
        classes = states // PATTERNS
        blocks = coefficients @ self._bases[classes].mT + self._means[classes]
        return self._front.join(levels, blocks)[: len(speech)]

    def _order(self, states: Ints, speech: Mask, count: int) -> tuple[Ints, Floats]:
        """The packet's `count` most valuable coefficients, best first, and their expected deviations."""
        sizes = self._sizes[states]
        spoken = np.logical_or.reduceat(speech, np.arange(0, len(speech), BLOCK))
        ranks = sizes + (PAUSE_STEPS * ~spoken).astype(np.uint8)[:, None]
        chosen = ranks.argsort(axis=None, kind="stable")[:count]
        return chosen, DEVIATIONS.take(sizes.take(chosen))

    def _make_plan(self, frames: int) -> "_Plan":
        if not 1 <= frames <= PACKET:
            raise ValueError(f"a packet holds 1 to {PACKET} frames, not {frames}")
        blocks = -(-frames // BLOCK)
        return _Plan(np.repeat(self._profile, blocks), int(self._bits_per_frame * frames) // 8 - HEADER * blocks)


class _Plan:
    """Which coefficients of the sorted order share each byte: reverse water-filling on a typical packet's sizes."""

    def __init__(self, sizes: Ints, budget: int) -> None:
        # Sixteenths of a step, spread over the ranks, break ties so that the budget can be met closely.
        fine = np.sort(sizes * 16 + np.arange(len(sizes)) % 16)
        ends = np.searchsorted(fine, np.arange(16 * (256 + EARNED[0]))[:, None] - 16 * EARNED)
        counts = np.diff(ends, prepend=0) // LENGTHS
        best = counts[np.flatnonzero(counts.sum(axis=1) <= budget)[-1]]
        books = np.repeat(np.arange(len(LENGTHS)), best)
        stops = np.cumsum(best)
        self.rows = [(book, slice(stop - best[book], stop)) for book, stop in enumerate(stops) if best[book]]
        self.owners, places = np.nonzero(np.arange(LENGTHS[-1]) < LENGTHS[books, None])
        self.slots = self.owners * (LENGTHS[-1] + 1) + places
        self.origins = books[self.owners] * 256 * LENGTHS[-1] + places
        self.blank = np.zeros((len(books), LENGTHS[-1] + 1), np.float32)
        self.blank[:, -1] = 1  # picks up each word's squared norm in the search


class _Front:
    """Frames to and from a level byte and a level-free (time frequency, column) array for each block."""

    def __init__(self, tables: Arrays) -> None:
        self._wide = bool(tables["wide"])
        self._weights, self._gain = tables["weights"], tables["gain"]
        self._levels = np.linspace(*tables["level_range"], 256, dtype=np.float32)
        self._edges = (self._levels[1:] + self._levels[:-1]) / 2
        self._analysis = (fbank.DCT if self._wide else np.eye(len(self._gain))).astype(np.float32)
        self._synthesis = (self._analysis / self._weights).T.copy()
        self._meter = self._gain / (self._gain @ self._gain)

    def split(self, frames: Floats) -> tuple[Ints, Floats]:
        columns = np.asarray(frames, np.float32) @ self._analysis
        if self._wide:
            np.maximum(columns, columns.max() - RANGE_NATS + HISS, out=columns)
        if missing := -len(columns) % BLOCK:
            columns = np.concatenate([columns, columns[-1:].repeat(missing, axis=0)])
        blocks = TIME @ (columns * self._weights).reshape(-1, BLOCK, columns.shape[1])
        levels = blocks[:, 0] @ self._meter
        blocks[:, 0] -= levels[:, None] * self._gain
        return self._edges.searchsorted(levels), blocks

    def join(self, levels: Ints, blocks: Floats) -> Floats:
        blocks[:, 0] += self._levels[levels, None] * self._gain
        frames: Floats = (TIME.T @ blocks).reshape(-1, blocks.shape[2]) @ self._synthesis
        return frames


class _Classifier:
    def __init__(self, tables: Arrays) -> None:
        self._weights, self._biases = tables["class_weights"], tables["class_biases"]

    def __call__(self, blocks: Floats) -> Ints:
        classes: Ints = (_describe(blocks) @ self._weights + self._biases).argmax(axis=1)
        return classes


def _describe(blocks: Floats) -> Floats:
    """What a block's class is chosen on: its mean spectrum, and how much each column moves."""
    return np.concatenate([blocks[:, 0], np.log1p(np.einsum("btc,btc->bc", blocks[:, 1:], blocks[:, 1:]))], axis=1)


def train(segments: Sequence[tuple[Floats, Mask]], wide: bool) -> Arrays:
    """Tables for `Transform`, from each recording's frames and speech mask. Seeded."""
    rng = np.random.default_rng(0)
    packets = [
        frames[at : at + PACKET]
        for frames, speech in segments
        for at in range(0, len(frames) - BLOCK + 1, PACKET)
        if speech[at : at + PACKET].any()
    ]
    packets = [packets[index] for index in rng.permutation(len(packets))[:MAX_PACKETS]]
    if wide:
        packets[::5] = [_narrowed(packet, rng) for packet in packets[::5]]
    tables = _wide_front() if wide else _cepstral_front(np.concatenate(packets))
    front = _Front(tables)
    blocks = np.concatenate([front.split(packet)[1] for packet in packets])
    tables |= _fit_classifier(_describe(blocks), rng)
    classes = _Classifier(tables)(blocks)
    fits = [_fit_class(blocks[classes == index], blocks[: BLOCK * 4]) for index in range(CLASSES)]
    means, bases, sizes, used, normalised = zip(*fits, strict=True)
    ranked = np.sort(np.concatenate(used), axis=None)
    width = blocks[0].size
    pool = np.concatenate(normalised)
    return tables | {
        "means": np.array(means, np.float16),
        "bases": np.array(bases, np.float16),
        "sizes": np.concatenate(sizes),
        "profile": ranked[len(ranked) // width // 2 :: len(ranked) // width],
        "words": np.array([_fit_words(pool, length, rng) for length in LENGTHS], np.float16),
    }


MAX_PACKETS = 16_000


def _wide_front() -> Arrays:
    weights = np.geomspace(1, UPPER_WEIGHT, fbank.BANDS, dtype=np.float32)
    level_range = np.array([np.log(fbank.FLOOR), 30]) * np.sqrt(BLOCK)
    return {"wide": np.array(True), "weights": weights, "gain": weights, "level_range": level_range}


def _cepstral_front(frames: Floats) -> Arrays:
    """Whichever columns carry the level, they vary most together: the first principal axis stands in for it."""
    weights = 1 / np.maximum(frames.std(axis=0), 1e-3)
    gain = np.linalg.eigh(np.cov((frames * weights).T))[1][:, -1]
    levels = (frames * weights) @ gain * np.sqrt(BLOCK)
    level_range = np.median(levels) + np.array([-6, 6]) * max(levels.std(), 1)
    weights, gain = weights.astype(np.float32), gain.astype(np.float32)
    return {"wide": np.array(False), "weights": weights, "gain": gain, "level_range": level_range}


def _narrowed(frames: Floats, rng: np.random.Generator) -> Floats:
    """Wide cepstra as if the audio had been through a random telephone band."""
    low, high = rng.uniform(20, 350), rng.uniform(3300, 4000)
    hz = fbank.CENTRES_HZ
    loss = np.log1p((low / hz) ** 8) + np.log1p((hz / high) ** 16) + np.clip(hz - 3800, 0, 400) / 16
    bands = fbank.to_log_mel(frames)
    hiss = bands.max() - rng.uniform(10, 18) + HISS + rng.normal(0, 0.4, bands.shape)
    return fbank.to_cepstra(np.logaddexp(bands - loss, hiss))


def _cluster(points: Floats, count: int, rounds: int, rng: np.random.Generator) -> Floats:
    centres = points[rng.choice(len(points), count, replace=len(points) < count)]
    for _ in range(rounds):
        nearest = (points @ centres.T - (centres**2).sum(axis=1) / 2).argmax(axis=1)
        sums = np.stack([np.bincount(nearest, column, count) for column in points.T], axis=1)
        members = np.bincount(nearest, minlength=count)[:, None]
        centres = np.where(members > 0, sums / np.maximum(members, 1), centres).astype(np.float32)
    return centres


def _fit_classifier(descriptions: Floats, rng: np.random.Generator) -> Arrays:
    """K-means on half-whitened descriptions, in which pitch ripples count beside the envelope."""
    scales = np.repeat([1, ACTIVITY], descriptions.shape[1] // 2)
    variances, axes = np.linalg.eigh(np.cov((descriptions * scales).T))
    metric = (scales[:, None] * axes * (variances + 1) ** (-WHITEN / 2))[:, -48:].astype(np.float32)
    centres = _cluster(descriptions[:30_000] @ metric, CLASSES, 25, rng)
    return {"class_weights": metric @ centres.T, "class_biases": -(centres**2).sum(axis=1) / 2}


def _fit_class(members: Floats, prior: Floats) -> tuple[Floats, Floats, Ints, Ints, Floats]:
    """A class's mean, basis and size patterns; then the sizes that its blocks use, and their scaled coefficients."""
    blocks = members if len(members) >= len(prior) else np.concatenate([members, prior])
    mean = blocks.mean(axis=0)
    rows = (blocks - mean).reshape(-1, mean.shape[1])
    basis = np.linalg.eigh(rows.T @ rows)[1][:, ::-1]
    coefficients = (rows @ basis).reshape(len(blocks), -1)
    energies = coefficients**2
    average = energies.mean(axis=0) + NOISE
    patterns = (energies @ (1 / average)).argsort().argsort() * PATTERNS // len(blocks)
    for _ in range(10):
        members_of = (patterns == np.arange(PATTERNS)[:, None]).astype(np.float32)
        variances = (members_of @ energies + 4 * average) / (members_of.sum(axis=1, keepdims=True) + 4) + NOISE
        patterns = (energies @ (1 / variances).T + np.log(variances).sum(axis=1)).argmin(axis=1)
    steps = STEPS * np.log2(DEVIATIONS[0] / np.sqrt(variances))
    sizes = np.clip(np.round(steps), 0, 255 - PAUSE_STEPS).astype(np.uint8)
    used = sizes[patterns[::4]]
    coded = used <= np.percentile(used, 30)
    return mean, basis, sizes, used, (coefficients[::4] / DEVIATIONS[used])[coded]


NOISE = 0.01


def _fit_words(pool: Floats, length: int, rng: np.random.Generator) -> Floats:
    points = rng.choice(pool, (40_000, length)) * rng.choice(np.array([-1, 1], np.float32), (40_000, length))
    if length <= 2:
        points *= np.float32(1.3)
    return np.pad(_cluster(points, 256, 25, rng), [(0, 0), (0, LENGTHS[-1] - length)])
