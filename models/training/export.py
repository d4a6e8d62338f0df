"""Writes the encoder as ONNX, in 8 bits: that runs twice as fast, and moves an embedding by under a tenth."""

import logging
import tempfile
import warnings
from pathlib import Path
from typing import Any

import torch
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static
from torch import Tensor, nn

from whovox.models.arrays import Floats
from whovox.models.training.network import Network


class _Exported(nn.Module):
    """What the file gives: each step's vector, with the log odds of a voice as its last column; each step's
    hidden units; and, as a constant, the projection from units to an embedding."""

    def __init__(self, network: Network, projection: Tensor) -> None:
        super().__init__()
        self.network, self.projection = network, nn.Parameter(projection, requires_grad=False)

    def forward(self, bands: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        units = self.network.hidden(bands)
        return self.network.head(units), units, self.projection.T


class _Examples(CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, crops: Floats) -> None:
        self._feeds = ({"bands": crop[None]} for crop in crops)

    def get_next(self) -> dict[str, Floats] | None:
        return next(self._feeds, None)


def export(network: Network, projection: Tensor, examples: Floats, path: Path) -> None:
    """`examples` of the network's input set each layer's range."""
    names: dict[str, Any] = {"input_names": ["bands"], "output_names": ["steps", "units"]}
    exported, example = _Exported(network, projection), (torch.from_numpy(examples[:1]),)
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, "float.onnx")
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # the newer one needs onnxscript
            torch.onnx.export(exported, example, draft, dynamic_axes={"bands": {1: "frames"}}, dynamo=False, **names)
        _quantize(draft, examples, path)


def _quantize(source: Path, examples: Floats, path: Path) -> None:
    logging.disable(logging.WARNING)  # advice that does not apply, on the root logger
    try:
        # Weights keep to 7 bits, or their products would overflow on processors without VNNI.
        options = {"per_channel": True, "reduce_range": True, "activation_type": QuantType.QUInt8}
        quantize_static(source, path, _Examples(examples), **options)
    finally:
        logging.disable(logging.NOTSET)
