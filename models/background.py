"""A background model: what whovox knows of voices in general, for one front end.

Its folder holds the quantizers' tables and a cohort of speakers as coded features. Whatever a scorer works out
from those lies under `derived/`, or is built on first use and kept in the user's home.
"""

import hashlib
import logging
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import msgspec
import numpy as np

from whovox.models.arrays import Arrays
from whovox.models.calibration import Calibration
from whovox.models.codec import Codec
from whovox.models.copies import narrowed_cohort
from whovox.models.encoder import Encoder
from whovox.models.errors import UsageError, WhovoxError
from whovox.models.home import home, write_private
from whovox.models.speech import Speech

BUNDLED = Path(__file__).parent / "data"

log = logging.getLogger(__name__)


def digest(*parts: str | bytes) -> str:
    joined = b"\0".join(part.encode() if isinstance(part, str) else part for part in parts)
    return hashlib.sha256(joined).hexdigest()[:12]


def load_arrays(file: Path | BinaryIO) -> Arrays:
    with np.load(file, allow_pickle=False) as arrays:
        return dict(arrays)


def save_arrays(path: Path, arrays: Arrays) -> None:
    with write_private(path) as file:
        np.savez_compressed(file, allow_pickle=False, **arrays)


def calibration_path(folder: Path, scorers: Sequence[str], quantizer: str) -> Path:
    return folder / f"calibration-{digest(*scorers)}-{quantizer.partition(':')[0] or 'none'}.json"


class Background:
    def __init__(self, front_end: str, folder: Path | None = None, training: bool = False) -> None:
        """`folder` holds a subfolder for each front end. While `training`, derived models are written into it."""
        self.front_end = front_end
        self.wide = front_end.startswith("wide")
        self.folder = (folder or BUNDLED) / front_end
        self.cohorts: dict[str, Arrays] = {}  # by scale: those that `whovox calibrate` is trying out
        self._training = training
        self._derived: dict[str, Arrays] = {}

    @cached_property
    def fingerprint(self) -> str:
        models = sorted(path for path in self.folder.glob("*") if path.suffix in (".npz", ".onnx"))
        return digest(*(path.read_bytes() for path in models))

    def path(self, name: str) -> Path:
        if not (self.folder / name).is_file():
            raise UsageError(
                f"there is no {name} for the front end {self.front_end} in {self.folder.parent}: "
                "build one with `whovox train DIR -o FOLDER` and these settings, then add `--set background=FOLDER`"
            )
        return self.folder / name

    def codec(self, quantizer: str, **options: float) -> Codec:
        tables = load_arrays(self.path(f"{quantizer}.npz"))
        if quantizer == "split-vq":
            from whovox.models.split_vq import SplitVQ

            return SplitVQ(tables)
        from whovox.models.transform import Transform

        return Transform(tables, **options)

    def quantizer_id(self, quantizer: str) -> str:
        """The name and tables of a quantizer, which both ends of a link must share."""
        return f"{quantizer}:{digest(self.path(f'{quantizer}.npz').read_bytes())}"

    @cached_property
    def cohort(self) -> list[Speech]:
        stored, codec = load_arrays(self.path("cohort.npz")), self.codec("transform")
        payloads = (each.tobytes() for each in np.split(stored["payloads"], np.cumsum(stored["sizes"])))
        masks = np.split(stored["masks"], np.cumsum(stored["lengths"])[:-1])
        return [Speech(codec.decode_all(payloads, mask), mask, self.wide) for mask in masks]

    @cached_property
    def narrow_cohort(self) -> list[Speech]:
        return list(narrowed_cohort(self.cohort))

    @cached_property
    def encoder(self) -> Encoder | None:
        path = self.folder / "encoder.onnx"
        return Encoder(path) if path.is_file() else None

    @cached_property
    def own(self) -> Path | None:
        """Where `whovox calibrate` keeps what it makes of the user's recordings. None to go without."""
        return None if self._training else home("calibration", self.fingerprint)

    def own_cohort(self, scale: str) -> Arrays | None:
        if self.own and (path := self.own / f"{scale}.npz").is_file():
            return load_arrays(path)
        return self.cohorts.get(scale)

    def calibration(self, scorers: Sequence[str], quantizer: str) -> Calibration | None:
        """The user's before the bundled; in each, this quantizer's before another's, as the cohort evens them out."""
        for folder in filter(None, [self.own, self.folder]):
            exact = calibration_path(folder, scorers, quantizer)
            for path in [exact, *sorted(folder.glob(calibration_path(folder, scorers, "*").name))]:
                if path.is_file():
                    try:
                        return msgspec.json.decode(path.read_bytes(), type=Calibration)
                    except msgspec.DecodeError as error:
                        raise WhovoxError(f"{path} is damaged ({error}): run `whovox calibrate` again") from error
        return None

    def save_cohort(self, cohort: Sequence[Speech]) -> None:
        codec = self.codec("transform")
        payloads = [payload for each in cohort for payload in codec.encode(each.frames, each.mask)]
        stored: Arrays = {
            "payloads": np.frombuffer(b"".join(payloads), np.uint8),
            "sizes": np.array([len(payload) for payload in payloads]),
            "masks": np.concatenate([each.mask for each in cohort]),
            "lengths": np.array([len(each.mask) for each in cohort]),
        }
        save_arrays(self.folder / "cohort.npz", stored)

    def derived(self, key: str, build: Callable[[], Arrays]) -> Arrays:
        """What `build` makes of this background. `key` is a file name that says all that it depends on."""
        if key not in self._derived:
            name = f"{key}-{self.fingerprint}.npz"
            path = self.folder / "derived" / name
            if not path.exists() and not self._training:
                path = home("cache", name)
            if not path.exists():
                from filelock import FileLock  # slow to import, and every stage's process comes through here

                home("cache").mkdir(mode=0o700, parents=True, exist_ok=True)
                with FileLock(home("cache", f"{name}.lock")):  # several processes may want it at once
                    if not path.exists():
                        log.info("Building %s from the background model; this happens once", key)
                        save_arrays(path, build())
            self._derived[key] = load_arrays(path)
        return self._derived[key]
