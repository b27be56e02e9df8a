"""Computes the output of a frozen backbone and encoder once for each distinct input."""

import hashlib
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from mmsgg.errors import InputError
from mmsgg.models.transfers import to_host


class FeatureCache:
    """Keeps encoded images in memory, under a hash of the very pixels that were encoded.

    A changed image or transform therefore gets another key, and any change to the weights
    empties the cache. When it is full, further images are encoded each time they are met.
    """

    def __init__(self, modules: list[nn.Module], gigabytes: float) -> None:
        self.modules = nn.ModuleList(modules)
        self.capacity = gigabytes * 2**30
        self.entries: dict[tuple, Tensor] = {}
        self.size = 0
        self.weights: list[tuple[int, int]] = []

    @torch.no_grad()
    def outputs(self, images: Sequence[Tensor], encode: Callable[[Tensor], Tensor]) -> list[Tensor]:
        """The output of `encode` for each unpadded image [3, H, W], on the CPU."""
        self._follow_weights()
        keys = [_key(pixels, images[0].device) for pixels in to_host(images)]
        missing = {
            key: image for key, image in zip(keys, images, strict=True) if key not in self.entries
        }
        fresh = dict(
            zip(missing, to_host([encode(image) for image in missing.values()]), strict=True)
        )
        for key, features in fresh.items():
            if self.size + features.nbytes <= self.capacity:
                self.entries[key] = features
                self.size += features.nbytes
        return [fresh[key] if key in fresh else self.entries[key] for key in keys]

    def _follow_weights(self) -> None:
        tensors = [*self.modules.parameters(), *self.modules.buffers()]
        if any(t.requires_grad for t in tensors) or any(m.training for m in self.modules):
            raise InputError(
                "model.adapter.cache_gb needs detector.backbone, detector.neck and "
                "detector.encoder in model.frozen; set it to 0 to train them"
            )
        # torch counts the in-place writes to each tensor, those of load_state_dict among them.
        weights = [(tensor.data_ptr(), tensor._version) for tensor in tensors]
        if weights != self.weights:
            self.entries, self.size, self.weights = {}, 0, weights


def _key(pixels: Tensor, device: torch.device) -> tuple:
    digest = hashlib.sha256(pixels.contiguous().numpy().data).digest()
    return tuple(pixels.shape[1:]), digest, torch.is_autocast_enabled(device.type)
