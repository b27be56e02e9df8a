"""Fast mode for OWL-ViT on a CPU: the built-in model's int8 stage, with a model's own weights."""

from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from mmsgg.inference.backends.stages import ENCODER, Stage
from mmsgg.models.accelerate.int8 import weights_stamp
from mmsgg.models.accelerate.onednn import is_traced
from mmsgg.models.accelerate.precision import IS_FAST

TRACED = 768, 24, 768, 12, 512  # The image size, grid, width, layers and text width of the stage.
# Not on the modules, since a session cannot be copied or pickled with them.
_stages = WeakKeyDictionary[Any, tuple[list, Stage]]()


def applies(encoder: Any, images: Tensor) -> bool:
    """Whether this call is in fast mode on a CPU, and to a frozen ViT-B/32."""
    if is_traced() or not (IS_FAST.get() and images.is_cpu and len(images)):
        return False
    sizes = encoder.image_size, encoder.grid, encoder.width, len(encoder.encoder.layers)
    learns = any(each.requires_grad for each in (images, *encoder.parameters()))
    return (*sizes, encoder.names.shape[1]) == TRACED and not learns


def encode(encoder: Any, images: Tensor) -> list[Tensor]:
    """The fields of `Patches` for normalised images [B, 3, S, S]."""
    stamp = weights_stamp(encoder)
    if encoder not in _stages or _stages[encoder][0] != stamp:
        weights = {name: each.numpy() for name, each in encoder.named_parameters()}
        _stages[encoder] = stamp, Stage(ENCODER, True, weights)
    found = [_stages[encoder][1](image=image.float().numpy()).values() for image in images]
    return [torch.stack([*map(torch.from_numpy, field)]) for field in zip(*found, strict=True)]
