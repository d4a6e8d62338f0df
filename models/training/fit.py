"""Trains the encoder to tell the training voices apart by an additive-margin softmax, and speech from other sounds."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from whovox.models.arrays import Floats, Ints
from whovox.models.codec import Codec
from whovox.models.encoder import SIZE
from whovox.models.training.batches import Batches
from whovox.models.training.export import export
from whovox.models.training.network import Layer, Network

LEARNING_RATE = 0.004
MARGIN = 0.15
SCALE = 30
VOICES, VOICELESS, FRAMES = 102, 5, 96  # a batch; longer crops let it learn the recordings by heart
PROJECTION_VOICES, PROJECTION_CROPS, PROJECTION_FRAMES = 2000, 6, 384
EMBEDDING = 256


class Training:
    def __init__(self, voices: Sequence[Floats], noises: Floats, codec: Codec, seed: int) -> None:
        """Each of `voices` is a class, shaped as `corpus.takes` gives it."""
        torch.manual_seed(seed)
        torch.set_flush_denormal(True)
        self._voices, self._rng = voices, np.random.default_rng(seed)
        self._batches, self._network = Batches(noises, codec, self._rng), Network()
        self._classes = nn.Parameter(0.05 * torch.randn(len(self._voices), SIZE))
        decaying = get_ema_multi_avg_fn(0.98)  # type: ignore[no-untyped-call]
        self._average = AveragedModel(self._network, multi_avg_fn=decaying, use_buffers=True)
        # bfloat16 is three times as fast on a CPU that has it, and far slower on one that has not.
        self._bfloat16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))

    def run(self, steps: int) -> Iterator[float]:
        """Yields each step's loss."""
        matrices = [layer.weight for layer in self._network.modules() if isinstance(layer, Layer)]
        others = [each for each in self._network.parameters() if all(each is not matrix for matrix in matrices)]
        optimisers: tuple[torch.optim.Optimizer, ...] = (
            torch.optim.Muon(matrices, LEARNING_RATE, weight_decay=0.1, adjust_lr_fn="match_rms_adamw"),
            torch.optim.AdamW([*others, self._classes], LEARNING_RATE, weight_decay=0.05, fused=True),
        )
        for step in range(steps):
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
        """Write the running average of the weights as ONNX, with the projection that suits them."""
        network: Any = self._average.module.eval()
        examples = self._batches.draw([self._voices[at] for at in self._choose()], VOICELESS, FRAMES)
        export(network, self._projection(network), examples, path)

    @torch.no_grad()
    def _projection(self, network: Network) -> Tensor:
        """Plays down the directions in which one voice's units vary, and keeps those in which voices differ most.

        With so few voices to learn from, the last layer throws away much that tells new people apart; this does not.
        """
        voices = [each for each in self._voices if each.shape[1] > PROJECTION_FRAMES]
        roots = []
        for at in self._rng.permutation(len(voices))[:PROJECTION_VOICES]:
            bands = self._draw([voices[at]] * PROJECTION_CROPS, 0, PROJECTION_FRAMES)
            with torch.autocast("cpu", enabled=self._bfloat16):
                roots.append(network.hidden(bands).float().mean(dim=1).sqrt())
        units = torch.stack(roots).double()
        within = (units - units.mean(dim=1, keepdim=True)).flatten(0, 1)
        spreads = within.std(dim=0) + 0.3 * within.std()
        variances, axes = torch.linalg.eigh(torch.cov((within / spreads).T))
        whitening = axes / (variances + variances.mean()).sqrt() / spreads[:, None]
        widest = torch.linalg.eigh(torch.cov((units.flatten(0, 1) @ whitening).T))[1][:, -EMBEDDING:]
        projection: Tensor = whitening @ widest
        return projection.T.half()

    def _choose(self) -> Ints:
        return self._rng.integers(len(self._voices), size=VOICES)

    def _draw(self, voices: Sequence[Floats], voiceless: int, length: int) -> Tensor:
        return torch.from_numpy(self._batches.draw(voices, voiceless, length))

    def _loss(self, margin: float) -> Tensor:
        chosen = self._choose()
        bands = self._draw([self._voices[at] for at in chosen], VOICELESS, FRAMES)
        with torch.autocast("cpu", enabled=self._bfloat16):
            pooled = self._network.hidden(bands).mean(dim=1)
            outputs = self._network.head(functional.dropout(pooled, 0.1)).float()
            embeddings = functional.normalize(outputs[: len(chosen), :SIZE])
            cosines = (embeddings @ functional.normalize(self._classes).T).float()
        labels, spoken = torch.from_numpy(chosen), (torch.arange(len(bands)) < len(chosen)).float()
        logits = SCALE * cosines.scatter_add(1, labels[:, None], torch.full((len(chosen), 1), -margin))
        speech_loss = functional.binary_cross_entropy_with_logits(outputs[:, SIZE], spoken)
        return functional.cross_entropy(logits, labels) + 2 * speech_loss
