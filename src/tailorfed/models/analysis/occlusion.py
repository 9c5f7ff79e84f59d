"""Where in an image a score comes from, found by covering patches. Zeiler and Fergus, arXiv:1311.2901."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

_PATCH = 1 / 4  # of a side
_MOST_PLACES = 13  # along a side
_MOST_SIDE = 96  # pixels, as shown
_GLOW = (1.0, 0.45, 0.0)


def are_images(x: Tensor) -> bool:
    """Returns whether rows are a square, or one or three planes of pixels. Signals over time are neither."""
    has_planes = (x.dim() == 3 and x.shape[1] == x.shape[2]) or (x.dim() == 4 and x.shape[1] in (1, 3))
    return x.is_floating_point() and has_planes and min(x.shape[-2:]) >= 8


def occlusion_maps(scores: Callable[[Tensor], Tensor], image: Tensor) -> Tensor:
    """Returns how far each score falls, on average, when a patch over a pixel is covered: [scores, height, width].

    `scores` takes images and gives [images, scores]. A covered patch has the image's median colour.
    """
    down, along = (_bands(side).to(image) for side in image.shape[-2:])
    covers = (down[:, None, :, None] * along[None, :, None, :]).flatten(0, 1)
    colour = image.flatten(-2).median(dim=-1).values[..., None, None]
    covered = torch.lerp(image, colour, covers if image.dim() == 2 else covers[:, None])
    falls = scores(image[None]) - torch.cat([scores(part) for part in covered.split(32)])
    return torch.einsum("ps,phw->shw", falls, covers) / covers.sum(dim=0)


def _bands(side: int) -> Tensor:
    """Returns which pixels a patch covers at each place, as [places, side]."""
    width = round(side * _PATCH)
    starts = torch.linspace(0, side - width, min(side - width + 1, _MOST_PLACES)).round()[:, None]
    return (torch.arange(side) >= starts) & (torch.arange(side) < starts + width)


def as_shown(images: Tensor, heat: Tensor | None = None) -> Tensor:
    """Returns the images scaled from 0 to 1. With `heat` from 0 to 1, they are dimmed, and glow where it is high."""
    images = images.reshape(len(images), -1, *images.shape[-2:])
    images = (images - images.min()) / (images.max() - images.min()).clamp_min(1e-12)
    if heat is not None:
        glow = images.new_tensor(_GLOW)[:, None, None]
        images = torch.lerp(0.4 * images.mean(dim=1, keepdim=True), glow, 0.9 * heat[:, None])
    if (side := max(images.shape[-2:])) > _MOST_SIDE:
        height, width = (max(length * _MOST_SIDE // side, 1) for length in images.shape[-2:])
        images = functional.adaptive_avg_pool2d(images, (height, width))
    return images
