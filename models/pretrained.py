"""A pretrained speaker model in an ONNX file, as 3D-Speaker and WeSpeaker export them, and how it is fetched."""

import hashlib
import logging
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock

from whovox.models.arrays import Floats
from whovox.models.errors import UsageError, WhovoxError
from whovox.models.fbank import BANDS, RATE
from whovox.models.home import home

LEAST_FRAMES = 50  # anything shorter is repeated, for these networks pool over time

log = logging.getLogger(__name__)


class HubFile(NamedTuple):
    repository: str
    revision: str
    name: str
    sha256: str

    def fetch(self) -> Path:
        """The user's copy, which is downloaded and checked if there is none."""
        path = home("models", Path(self.name).name)
        if not path.is_file():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with FileLock(path.with_suffix(".lock")):  # several processes may want it at once
                if not path.is_file():
                    self._download(path)
        return path

    def _download(self, path: Path) -> None:
        from huggingface_hub import hf_hub_download

        log.info("Downloading %s; this happens once", path.name)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            try:
                draft = Path(hf_hub_download(self.repository, self.name, revision=self.revision, local_dir=folder))
            except Exception as error:  # the client raises its own errors and those of two HTTP libraries
                raise WhovoxError(
                    f"the speaker model could not be downloaded ({type(error).__name__}). Fetch "
                    f"https://huggingface.co/{self.repository}/resolve/{self.revision}/{self.name} "
                    f"and save it as {path}, or name a model with `--set identify.model=PATH`"
                ) from error
            if _sha256(draft) != self.sha256:
                raise WhovoxError(f"the download of {self.name} does not have the expected checksum, and was deleted")
            draft.replace(path)


CAMPPLUS = HubFile(
    "csukuangfj/speaker-embedding-models",
    "0743f301363dec56491a490f6d6cbc9d67f9a3bf",
    "3dspeaker_speech_campplus_sv_zh_en_16k-common_advanced.onnx",
    "aa3cfc16963a10586a9393f5035d6d6b57e98d358b347f80c2a30bf4f00ceba2",
)
# Exports of these weights differ byte for byte, but each names them in its `url`.
CAMPPLUS_WEIGHTS = "speech_campplus_sv_zh_en_16k-common_advanced"


class Pretrained:
    """Takes log-mel bands shaped (batch, frames, 80), whatever its input is called, and gives an embedding."""

    def __init__(self, path: Path) -> None:
        import onnxruntime

        if not path.is_file():
            raise UsageError(f"there is no model at {path}")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4  # its failures reach the user as exceptions
        try:
            self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        except Exception as error:  # its exceptions have no common base
            raise UsageError(f"{path} is not an ONNX model: {error}") from error
        notes, (self._input, *others) = self._session.get_modelmeta().custom_metadata_map, self._session.get_inputs()
        if others or self._input.shape[2:] != [BANDS] or notes.get("sample_rate", str(RATE)) != str(RATE):
            raise UsageError(f"{path} is not a speaker model that takes {BANDS} mel bands of 16 kHz audio")
        # Any other `url` may be a page that lists many models, so it cannot tell them apart.
        self.weights = CAMPPLUS_WEIGHTS if CAMPPLUS_WEIGHTS in notes.get("url", "").split("/") else _sha256(path)

    def __call__(self, bands: Floats) -> Floats:
        """A unit vector. Each band's mean is removed, as both toolkits do, so the scale of samples does not matter."""
        centred = np.resize(bands - bands.mean(axis=0), (1, max(len(bands), LEAST_FRAMES), BANDS))
        embedding: Floats = self._session.run(None, {self._input.name: centred.astype(np.float32)})[0].reshape(-1)
        return embedding / max(np.linalg.norm(embedding), np.float32(1e-9))


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
