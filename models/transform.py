"""The `transform` quantizer: a classified transform, then one vector-quantizer index a byte (docs/link.md).

A packet is cut into blocks of 8 frames. Each block sends its level and a state, which names a mean, a frequency basis
and how small every coefficient is expected to be. Both ends sort the packet's coefficients by that smallness, an
integer, and spend the remaining bytes down the order, on ever longer vectors.
"""

from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np

from whovox.models import fbank
from whovox.models.arrays import Arrays, Floats, Ints, Mask
from whovox.models.codebooks import lbg
from whovox.models.codec import PACKET_FRAMES, Codec
from whovox.models.errors import UsageError, WhovoxError

BLOCK = 8
HEADER = 2  # bytes a block: its level and its state
MIN_BITS, MAX_BITS = 8 * HEADER, 640
CLASSES, PATTERNS = 32, 8  # a state is one of each
NARROW_CLASSES = 8  # of those, for telephone audio

# Smallness is counted in steps: twelve halve the deviation, and so are worth a bit.
STEPS = 12
DEVIATIONS = (2.0 ** (10 - np.arange(256) / STEPS)).astype(np.float32)
LENGTHS = np.array([1, 2, 3, 4, 6, 8, 12, 16])  # how many coefficients share a byte, for each codebook
EARNED = np.array([66, 37, 25, 17, 10, 6, 3, 0])  # steps above the water level that earn each codebook
PAUSE_STEPS = 12  # the handicap of a block without speech; a quiet block gets one too, for voices live in loud ones
MAX_HANDICAP = 40

RANGE_NATS = 17.0  # a band that lies further below the packet's peak, allowing for HISS, is not worth bits
HISS = 2 * np.log(np.maximum(fbank.CENTRES_HZ, 150) / 8000, dtype=np.float32)  # the log-mel shape of white noise
TOP_BAND_WEIGHT = 1.7

MAX_TRAINING_PACKETS = 16_000
LEAST_VARIANCE = 0.01

TIME = fbank.cosines(BLOCK).astype(np.float32)


class Transform(Codec):
    """Codes packets of 1 to 48 frames, each on its own, in at most `bits_per_frame` a frame."""

    def __init__(self, tables: Arrays, bits_per_frame: float = 47) -> None:
        if not MIN_BITS <= bits_per_frame <= MAX_BITS:
            raise UsageError(f"the transform quantizer takes {MIN_BITS} to {MAX_BITS} bits a frame")
        self._tables, self._bits_per_frame = tables, bits_per_frame
        self._front = _Front(tables)
        self._means, self._bases, words = (tables[name].astype(np.float32) for name in ("means", "bases", "words"))
        self._inverse_bases = self._bases.mT.copy()
        self._smallness = tables["smallness"]
        self._precisions = DEVIATIONS[self._smallness].reshape(CLASSES, PATTERNS, -1) ** -2
        self._log_volumes = -np.log(self._precisions).sum(axis=2)
        energies = (words**2).sum(axis=2, keepdims=True)
        searches = np.concatenate([-energies / 2, words], axis=2).mT
        self._searches = [search[: 1 + length].copy() for search, length in zip(searches, LENGTHS, strict=True)]
        # Coarse codebooks shrink what they code. Giving the variance back costs a little distortion, but speaker
        # models, which learnt on rough spectra, mistake smooth ones.
        self._words = words / np.sqrt(np.clip(energies.mean(axis=(1, 2)) / LENGTHS, 0.25, 1, dtype="f"))[:, None, None]
        self._plan = lru_cache(4 * PACKET_FRAMES)(partial(_Plan, tables["profile"]))

    def encode_alike(self, frames: Floats, speech: Mask) -> Ints:
        packets, length = speech.shape
        plan = self._plan(length, int(self._bits_per_frame * length) // 8)
        levels, blocks = self._front.split(frames)
        classes = _classify(blocks, self._tables)
        blocks -= self._means.take(classes, axis=0)
        coefficients = _rotated(blocks, self._bases, classes)
        misfits = self._precisions.take(classes, axis=0) @ np.square(coefficients).reshape(*classes.shape, -1, 1)
        states = classes * PATTERNS + (misfits[..., 0] + self._log_volumes.take(classes, axis=0)).argmin(axis=2)
        order, deviations = self._order(plan, levels, states, speech)
        vectors = plan.blank[None].repeat(packets, axis=0)
        vectors.reshape(packets, -1)[:, plan.slots] = coefficients.take(order) / deviations
        books = zip(self._searches, plan.rows, strict=True)
        indices = [(vectors[:, rows, : len(search)] @ search).argmax(axis=2) for search, rows in books]
        return np.concatenate([levels, states, *indices], axis=1)

    def decode(self, payload: bytes, speech: Mask) -> Floats:
        """The packet's frames. Its length tells its rate; a length that no rate gives is a ValueError."""
        plan = self._plan(len(speech), len(payload))
        if len(payload) != plan.size:
            raise ValueError(f"no packet of {len(speech)} frames has {len(payload)} bytes")
        octets = np.frombuffer(payload, np.uint8).astype(np.intp)
        levels, states = octets[: HEADER * plan.blocks].reshape(HEADER, -1)
        order, deviations = self._order(plan, levels[None], states[None], speech[None])
        words = self._words.take(plan.origins + (octets * LENGTHS[-1]).take(plan.owners))
        coefficients = np.zeros((plan.blocks, *self._means.shape[1:]), np.float32)
        coefficients.reshape(-1)[order] = words * deviations
        classes = states // PATTERNS
        blocks = _rotated(coefficients, self._inverse_bases, classes) + self._means.take(classes, axis=0)
        return self._front.join(levels, blocks)[: len(speech)]

    def _order(self, plan: "_Plan", levels: Ints, states: Ints, speech: Mask) -> tuple[Ints, Floats]:
        """Each packet's coefficients that get bits, most deserving first, and their deviations. Integers decide."""
        smallness = self._smallness.take(states, axis=0)
        pauses = ~np.logical_or.reduceat(speech, plan.starts, axis=1)
        handicaps = (levels.max(axis=1, keepdims=True) - levels) // 2 + PAUSE_STEPS * pauses
        ranks = (smallness + np.minimum(handicaps, MAX_HANDICAP).astype(np.uint8)[..., None]).reshape(len(states), -1)
        order = ranks.argsort(kind="stable")[:, : len(plan.slots)] + np.arange(0, ranks.size, ranks.shape[1])[:, None]
        return order, DEVIATIONS.take(smallness.take(order))


def _rotated(blocks: Floats, bases: Floats, classes: Ints) -> Floats:
    rotated, rows = np.empty_like(blocks), (-1, *blocks.shape[-2:])
    for block, chosen, out in zip(blocks.reshape(rows), classes.ravel().tolist(), rotated.reshape(rows), strict=True):
        np.dot(block, bases[chosen], out=out)
    return rotated


class _Plan:
    """Which coefficients of the sorted order share each byte: reverse water-filling on a typical block's profile."""

    def __init__(self, profile: Ints, frames: int, budget: int) -> None:
        if not 1 <= frames <= PACKET_FRAMES:
            raise ValueError(f"a packet holds 1 to {PACKET_FRAMES} frames, not {frames}")
        self.starts = np.arange(0, frames, BLOCK)
        self.blocks = len(self.starts)
        header = HEADER * self.blocks
        if budget < header:
            raise ValueError(f"a packet of {frames} frames needs {header} bytes at least")
        # Sixteenths of a step, dealt out in turn, break ties so that the budget can be met closely.
        ranks = np.sort(16 * profile.astype(np.intp).repeat(self.blocks) + np.arange(len(profile) * self.blocks) % 16)
        water = np.arange(ranks[0], ranks[-1] + 16 * EARNED[0] + 2)
        choices = np.diff(ranks.searchsorted(water - 16 * EARNED[:, None]).T, prepend=0) // LENGTHS
        counts = choices[header + choices.sum(axis=1) <= budget][-1]
        books = np.arange(len(LENGTHS)).repeat(counts)
        self.size = header + len(books)
        self.rows = [slice(*books.searchsorted([book, book + 1]).tolist()) for book in range(len(LENGTHS))]
        # A row of `blank` for each byte; for each coefficient its byte, its place in the rows and in the codebooks.
        rows, places = np.nonzero(np.arange(LENGTHS[-1]) < LENGTHS[books, None])
        self.owners = header + rows
        self.slots = rows * (LENGTHS[-1] + 1) + 1 + places
        self.origins = books[rows] * 256 * LENGTHS[-1] + places
        self.blank = np.zeros((len(books), LENGTHS[-1] + 1), np.float32)
        self.blank[:, 0] = 1  # picks up each word's energy in the search


class _Front:
    """Frames to and from, for each block, a level byte and a level-free array (cosine in time, weighted column)."""

    def __init__(self, tables: Arrays) -> None:
        self._wide = bool(tables["wide"])
        self._weights, self._gain, self._meter = (tables[key].astype("f") for key in ("weights", "gain", "meter"))
        levels = np.linspace(tables["level_range"][0], tables["level_range"][1], 256, dtype=np.float32)
        self._edges = (levels[1:] + levels[:-1]) / 2
        self._offsets = np.outer(levels, self._gain)
        self._analysis = (fbank.DCT if self._wide else np.eye(len(self._gain))).astype(np.float32)
        self._synthesis = (self._analysis / self._weights).T.copy()

    def split(self, frames: Floats) -> tuple[Ints, Floats]:
        """Of a packet, or of a stack of them."""
        columns = np.asarray(frames, np.float32) @ self._analysis
        if self._wide:
            np.maximum(columns, HISS + (columns.max(axis=(-2, -1), keepdims=True) - RANGE_NATS), out=columns)
        *packets, length, width = columns.shape
        if missing := -length % BLOCK:
            columns = columns.take(np.arange(length + missing), axis=-2, mode="clip")
        blocks = TIME @ (columns * self._weights).reshape(*packets, -1, BLOCK, width)
        levels = blocks[..., 0, :] @ self._meter
        blocks[..., 0, :] -= levels[..., None] * self._gain
        return self._edges.searchsorted(levels), blocks

    def join(self, levels: Ints, blocks: Floats) -> Floats:
        blocks[:, 0] += self._offsets.take(levels, axis=0)
        frames: Floats = np.dot((TIME.T @ blocks).reshape(-1, blocks.shape[2]), self._synthesis)
        return frames


def _describe(blocks: Floats) -> Floats:
    """What a block's class is chosen on: its mean spectrum, and how much each column moves."""
    motion = np.einsum("...tc,...tc->...c", blocks[..., 1:, :], blocks[..., 1:, :])
    return np.concatenate([blocks[..., 0, :], 4 * np.log1p(motion)], axis=-1)


def _classify(blocks: Floats, tables: Arrays) -> Ints:
    classes: Ints = (_describe(blocks) @ tables["class_weights"] + tables["class_biases"]).argmax(axis=-1)
    return classes


def train(segments: Sequence[tuple[Floats, Mask]], wide: bool) -> Arrays:
    """Tables for `Transform`, from each recording's frames and speech mask. Seeded."""
    rng = np.random.default_rng(0)
    packets = [
        frames[at : at + PACKET_FRAMES]
        for frames, speech in segments
        for at in range(0, len(frames) - BLOCK + 1, PACKET_FRAMES)
        if speech[at : at + PACKET_FRAMES].any()
    ]
    if len(packets) < 2:
        raise WhovoxError("there is too little speech to train the transform quantizer on")
    packets = [packets[index] for index in rng.permutation(len(packets))[:MAX_TRAINING_PACKETS]]
    tables = _wide_front() if wide else _cepstral_front(np.concatenate(packets))
    front = _Front(tables)
    blocks = np.concatenate([front.split(packet)[1] for packet in packets])
    groups = [(blocks, CLASSES)]
    if wide:
        narrow = np.concatenate([front.split(_narrowed(packet, rng))[1] for packet in packets[::3]])
        groups = [(blocks, CLASSES - NARROW_CLASSES), (narrow, NARROW_CLASSES)]
        blocks = np.concatenate([blocks, narrow])
    tables |= _fit_classifier([(_describe(group[:30_000]), count) for group, count in groups])
    classes = _classify(blocks, tables)
    fits = [_fit_class(blocks[classes == index], blocks[:32]) for index in range(CLASSES)]
    means, bases, smallness, used, scaled = zip(*fits, strict=True)
    typical = np.sort(np.concatenate(used), axis=None).reshape(blocks[0].size, -1)
    pool = np.concatenate(scaled)
    return tables | {
        "means": np.array(means, np.float16),
        "bases": np.array(bases, np.float16),
        "smallness": np.concatenate(smallness),
        "profile": typical[:, typical.shape[1] // 2],
        "words": np.array([_fit_words(pool, length, rng) for length in LENGTHS], np.float16),
    }


def _wide_front() -> Arrays:
    weights = np.geomspace(1, TOP_BAND_WEIGHT, fbank.BANDS)
    level_range = np.array([np.log(fbank.FLOOR), 30]) * np.sqrt(BLOCK)
    metered = (fbank.CENTRES_HZ > 300) & (fbank.CENTRES_HZ < 3400)  # so that a telephone's levels mean the same
    meter = metered / metered.sum() / weights
    return {"wide": np.array(True), "weights": weights, "gain": weights, "meter": meter, "level_range": level_range}


def _cepstral_front(frames: Floats) -> Arrays:
    """Whichever columns carry the level, they vary most together: the first principal axis stands in for it."""
    low, high = np.percentile(frames, [16, 84], axis=0)  # a deviation that digital silence does not inflate
    weights = 2 / np.maximum(high - low, 1e-3)
    gain = np.linalg.eigh(np.cov((frames * weights).T))[1][:, -1]
    level_range = (np.median((frames * weights) @ gain) + np.array([-12, 12])) * np.sqrt(BLOCK)
    return {"wide": np.array(False), "weights": weights, "gain": gain, "meter": gain, "level_range": level_range}


def _narrowed(frames: Floats, rng: np.random.Generator) -> Floats:
    """Wide cepstra as if the audio had been through a random telephone band, and then gained some hiss."""
    hz = fbank.CENTRES_HZ
    low, high, edge = max(rng.uniform(-200, 350), 0), rng.uniform(3300, 4300), rng.uniform(3650, 3900)
    loss = np.minimum(np.log1p((low / hz) ** 8), 7) + np.log1p((hz / high) ** 48) + np.clip(hz - edge, 0, 450) / 25
    bands = fbank.to_log_mel(frames)
    hiss = bands.max() - rng.uniform(11, 26) + HISS + rng.normal(0, 0.4, bands.shape)
    return fbank.to_cepstra(np.logaddexp(bands - loss, hiss))


def _fit_classifier(groups: Sequence[tuple[Floats, int]]) -> Arrays:
    """Nearest centroid among whitened descriptions, where the ripples of pitch count as much as the envelope.

    Each group of descriptions gets its own number of classes.
    """
    variances, axes = np.linalg.eigh(np.cov(groups[0][0].T))
    metric = (axes / np.sqrt(variances + 1))[:, -48:].astype(np.float32)
    centroids = np.concatenate([lbg(descriptions @ metric, count)[0] for descriptions, count in groups])
    return {"class_weights": metric @ centroids.T, "class_biases": -(centroids**2).sum(axis=1) / 2}


def _fit_class(members: Floats, stand_ins: Floats) -> tuple[Floats, Floats, Ints, Ints, Floats]:
    """A class's mean, basis and patterns; then, for some of its blocks, their patterns and scaled coefficients."""
    blocks = members if len(members) >= len(stand_ins) else np.concatenate([members, stand_ins])
    mean = blocks.mean(axis=0)
    rows = (blocks - mean).reshape(-1, mean.shape[1])
    basis = np.linalg.eigh(rows.T @ rows)[1][:, ::-1]
    coefficients = (rows @ basis).reshape(len(blocks), -1)
    energies = coefficients**2
    average = energies.mean(axis=0) + LEAST_VARIANCE
    patterns = (energies @ (1 / average)).argsort().argsort() * PATTERNS // len(blocks)
    for _ in range(10):
        belongs = (patterns == np.arange(PATTERNS)[:, None]).astype(np.float32)
        variances = (belongs @ energies + 4 * average) / (belongs.sum(axis=1, keepdims=True) + 4) + LEAST_VARIANCE
        patterns = (energies @ (1 / variances).T + np.log(variances).sum(axis=1)).argmin(axis=1)
    steps = STEPS * np.log2(DEVIATIONS[0] / np.sqrt(variances))
    smallness = np.clip(np.round(steps), 0, 255 - MAX_HANDICAP).astype(np.uint8)
    used = smallness[patterns[::4]]
    return mean, basis, smallness, used, (coefficients[::4] / DEVIATIONS[used])[used <= np.percentile(used, 30)]


def _fit_words(pool: Floats, length: int, rng: np.random.Generator) -> Floats:
    points = rng.choice(pool, (40_000, length)) * rng.choice([-1, 1], (40_000, length))
    headroom = 1.3 if length <= 2 else 1  # the largest coefficients are the ones that other recordings overload
    return np.pad(lbg(points * headroom, 256)[0], [(0, 0), (0, LENGTHS[-1] - length)])
