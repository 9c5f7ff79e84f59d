"""Residual networks for images. He et al., arXiv:1512.03385."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Sequence

from torch import Tensor, nn

from tailorfed.models.builtin import image_input

_LARGEST_SMALL_SIDE = 64  # larger images get the stem that the paper has for ImageNet


class ResidualBlock(nn.Module):
    """Two 3x3 convolutions with batch norm, added to their input."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        self.norm1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.norm2 = nn.BatchNorm2d(outputs)
        self.shortcut = nn.Sequential()
        if stride != 1 or inputs != outputs:
            self.shortcut.extend([nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)])

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.norm1(self.conv1(x)).relu()
        return (self.norm2(self.conv2(hidden)) + self.shortcut(x)).relu()


def resnet8(input_shape: Sequence[int], outputs: int) -> nn.Module:
    """Returns a stem of 16 channels, and blocks of 16, 32 and 64."""
    return _resnet("resnet8", input_shape, outputs, (16, 32, 64))


def resnet18(input_shape: Sequence[int], outputs: int) -> nn.Module:
    """Returns a stem of 64 channels, and two blocks each of 64, 128, 256 and 512."""
    return _resnet("resnet18", input_shape, outputs, (64, 64, 128, 128, 256, 256, 512, 512))


def _resnet(name: str, input_shape: Sequence[int], outputs: int, widths: Sequence[int]) -> nn.Module:
    layers, (channels, *sides) = image_input(name, input_shape)
    is_large = max(sides) > _LARGEST_SMALL_SIDE
    kernel, stride = (7, 2) if is_large else (3, 1)
    layers["stem"] = nn.Conv2d(channels, widths[0], kernel, stride, padding=kernel // 2, bias=False)
    layers |= {"norm": nn.BatchNorm2d(widths[0]), "relu": nn.ReLU()}
    if is_large:
        layers["shrink"] = nn.MaxPool2d(3, 2, padding=1)
    channels = widths[0]
    for number, width in enumerate(widths, start=1):
        layers[f"block{number}"] = ResidualBlock(channels, width, stride=1 if width == channels else 2)
        channels = width
    layers |= {"pool": nn.AdaptiveAvgPool2d(1), "flatten": nn.Flatten()}
    return nn.Sequential(OrderedDict(layers, head=nn.Linear(channels, outputs)))
