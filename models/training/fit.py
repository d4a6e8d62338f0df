"""Trains the encoder to tell the training voices apart by an additive-margin softmax, and speech from other sounds."""

import copy
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from whovox.models.arrays import Floats
from whovox.models.background import Codec
from whovox.models.encoder import SIZE
from whovox.models.fbank import BANDS
from whovox.models.training import batches
from whovox.models.training.network import Layer, Network

LEARNING_RATE = 0.004
MARGIN = 0.25
SCALE = 30
WHITENING_VOICES, WHITENING_CROPS, WHITENING_FLOOR = 600, 6, 0.1


class Training:
    def __init__(self, voices: Sequence[Floats], noises: Floats, codec: Codec, seed: int) -> None:
        """Each of `voices` is a class, shaped as `corpus.takes` gives it."""
        torch.manual_seed(seed)
        torch.set_flush_denormal(True)
        self._voices, self._noises, self._codec, self._rng = voices, noises, codec, np.random.default_rng(seed)
        self._network = Network()
        self._classes = nn.Parameter(0.05 * torch.randn(len(voices), SIZE))
        self._average = AveragedModel(self._network, multi_avg_fn=get_ema_multi_avg_fn(0.98), use_buffers=True)
        # bfloat16 is three times as fast on a CPU that has it, and far slower on one that has not.
        self._bfloat16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))

    def run(self, steps: int, start: int = 0) -> Iterator[float]:
        """Yields each step's loss."""
        matrices = [layer.weight for layer in self._network.modules() if isinstance(layer, Layer)]
        others = [each for each in self._network.parameters() if all(each is not matrix for matrix in matrices)]
        optimisers = (
            torch.optim.Muon(matrices, LEARNING_RATE, weight_decay=0.1, adjust_lr_fn="match_rms_adamw"),
            torch.optim.AdamW([*others, self._classes], LEARNING_RATE, weight_decay=0.05, fused=True),
        )
        for step in range(start, steps):
            loss = self._loss(MARGIN * min(1, 4 * step / steps))
            loss.backward()  # type: ignore[no-untyped-call]
            for optimiser in optimisers:
                optimiser.param_groups[0]["lr"] = LEARNING_RATE * min((step + 1) / 100, 1, (1 - step / steps) / 0.7)
                optimiser.step()
                optimiser.zero_grad()
            if step % (1 + steps // 2000) == 0:
                self._average.update_parameters(self._network)
            yield loss.item()

    def export(self, path: Path) -> None:
        """Write the running average of the weights as ONNX."""
        example, axes = (torch.zeros(1, batches.FRAMES, BANDS),), {"bands": {1: "frames"}}
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # the newer one needs onnxscript
            torch.onnx.export(self._whitened(), example, path, input_names=["bands"], dynamic_axes=axes, dynamo=False)

    @torch.no_grad()
    def _whitened(self) -> nn.Module:
        """The averaged network, its last layer shrunk in the directions in which one voice's embeddings vary."""
        network = copy.deepcopy(self._average.module).eval()
        spreads = []
        for at in self._rng.integers(len(self._voices), size=WHITENING_VOICES):
            bands = batches.draw([self._voices[at]] * WHITENING_CROPS, self._noises, self._codec, self._rng)
            embeddings = functional.normalize(network(torch.from_numpy(bands[:WHITENING_CROPS]))[..., :SIZE].mean(1))
            spreads.append(embeddings - embeddings.mean(0))
        variances, axes = torch.linalg.eigh(torch.cov(torch.cat(spreads).T))
        whitening = (axes * (variances / variances.mean() + WHITENING_FLOOR) ** -0.5).T
        for parameter in network.get_submodule("head").parameters():
            parameter[:SIZE] = whitening @ parameter[:SIZE]
        return network

    def _loss(self, margin: float) -> Tensor:
        chosen = self._rng.integers(len(self._voices), size=batches.VOICES)
        bands = batches.draw([self._voices[at] for at in chosen], self._noises, self._codec, self._rng)
        with torch.autocast("cpu", enabled=self._bfloat16):
            pooled = self._network.hidden(torch.from_numpy(bands)).mean(dim=1)
            outputs = self._network.head(functional.dropout(pooled, 0.1)).float()
            embeddings = functional.normalize(outputs[: len(chosen), :SIZE])
            cosines = (embeddings @ functional.normalize(self._classes).T).float()
        labels, spoken = torch.from_numpy(chosen), (torch.arange(len(bands)) < len(chosen)).float()
        logits = SCALE * cosines.scatter_add(1, labels[:, None], torch.full((len(chosen), 1), -margin))
        speech_loss = functional.binary_cross_entropy_with_logits(outputs[:, SIZE], spoken)
        return functional.cross_entropy(logits, labels) + 2 * speech_loss
