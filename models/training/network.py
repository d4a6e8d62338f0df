"""The encoder in PyTorch: a few convolutions over time and frequency, then over time alone."""

import torch
from torch import Tensor, nn

from whovox.models.encoder import SIZE, STRIDE
from whovox.models.fbank import BANDS


class Layer(nn.Module):
    """Convolution over (time, frequency) and batch normalisation. The weight is kept as a matrix, for Muon."""

    def __init__(self, takes: int, gives: int, kernel: tuple[int, int], stride: int = 1, dilation: int = 1) -> None:
        super().__init__()
        self.shape = (gives, *kernel, takes)
        self.stride, self.dilation = (1, stride), (dilation, 1)
        self.padding = (kernel[0] // 2 * dilation, kernel[1] // 2)
        inputs = takes * kernel[0] * kernel[1]
        self.weight = nn.Parameter(torch.randn(gives, inputs) / inputs**0.5)
        self.norm = nn.BatchNorm2d(gives)

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight.view(self.shape).permute(0, 3, 1, 2)
        y: Tensor = self.norm(nn.functional.conv2d(x, weight, None, self.stride, self.padding, self.dilation))
        return y


class Network(nn.Module):
    """`hidden` takes (batch, frames, bands) to (batch, frames / 4, units), and `head` is the last layer."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = Layer(2 * STRIDE, 32, (3, 3))
        self.band_bias = nn.Parameter(torch.zeros(32, 1, BANDS // 2))
        self.halve = Layer(32, 32, (3, 3), stride=2)
        self.fine = Layer(32, 32, (3, 3))
        self.halve_again = Layer(32, 48, (3, 3), stride=2)
        self.coarse = Layer(48, 48, (3, 3))
        self.mix = Layer(48 * BANDS // 8, 256, (1, 1))
        self.context = Layer(256, 256, (3, 1), dilation=2)
        self.widen = Layer(256, 640, (1, 1))
        self.head = nn.Linear(640, SIZE + 1)

    def hidden(self, bands: Tensor) -> Tensor:
        batch = bands.shape[0]
        # Patches of 4 frames by 2 bands become channels, so every layer runs at a quarter of the frame rate.
        x = bands.reshape(batch, -1, STRIDE, BANDS // 2, 2).transpose(2, 3).flatten(3).permute(0, 3, 1, 2)
        x = (self.stem(x) + self.band_bias).relu()
        x = self.halve(x).relu()
        x = (x + self.fine(x)).relu()
        x = self.halve_again(x).relu()
        x = (x + self.coarse(x)).relu()
        x = self.mix(x.permute(0, 2, 3, 1).flatten(2).unsqueeze(2).permute(0, 3, 1, 2)).relu()
        x = (x + self.context(x)).relu()
        wide: Tensor = self.widen(x).relu()
        return wide.squeeze(3).transpose(1, 2)
