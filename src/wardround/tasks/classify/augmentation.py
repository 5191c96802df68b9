"""Vary the training images, so that the adapters cannot learn them by heart."""

import torch
from torch import Tensor
from torch.nn import functional as F

_MOST_ZOOM, _WARP, _LOG_GAMMA = 0.15, 0.05, 0.2


def augmented(images: Tensor) -> Tensor:
    """Zoom, shear, shift and change the contrast. No mirroring: the heart belongs on the left."""
    count, grey = len(images), images[:, None] / 255
    device = images.device
    zoom = 1 - _MOST_ZOOM * torch.rand(count, 1, 1, device=device)
    warp = torch.eye(2, 3, device=device) * zoom + _WARP * torch.randn(count, 2, 3, device=device)
    gamma = (_LOG_GAMMA * torch.randn(count, 1, 1, device=device)).exp()
    with torch.autocast(grey.device.type, enabled=False):  # bf16 is too coarse for coordinates
        grid = F.affine_grid(warp, list(grey.shape), align_corners=False)
        warped = F.grid_sample(grey, grid, align_corners=False)[:, 0]
    return 255 * warped.pow(gamma)
