"""Computes the output of a frozen backbone and encoder once for each distinct input."""

import hashlib
from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn

from mmsgg.errors import InputError


class FeatureCache:
    """Keeps encoded pictures in memory, under a hash of the very pixels that were encoded.

    Any change to a picture or a transform so gives another key, and any change to the weights
    empties the cache. When it is full, further pictures are encoded each time they are met.
    """

    def __init__(self, modules: list[nn.Module], gigabytes: float) -> None:
        self.modules = nn.ModuleList(modules)
        self.capacity = gigabytes * 2**30
        self.entries: dict[tuple, Tensor] = {}
        self.size = 0
        self.weights: list[tuple[int, int]] = []

    @torch.no_grad()
    def outputs(
        self, pictures: Iterable[Tensor], encode: Callable[[Tensor], Tensor]
    ) -> list[Tensor]:
        """On the CPU, what `encode` makes of each unpadded picture [3, H, W]."""
        self._follow_weights()
        return [self._output(picture, encode) for picture in pictures]

    def _output(self, picture: Tensor, encode: Callable[[Tensor], Tensor]) -> Tensor:
        digest = hashlib.sha256(picture.cpu().contiguous().numpy().data).digest()
        key = (tuple(picture.shape[1:]), digest, torch.is_autocast_enabled(picture.device.type))
        if key in self.entries:
            return self.entries[key]
        features = encode(picture).cpu()
        if self.size + features.nbytes <= self.capacity:
            self.entries[key] = features
            self.size += features.nbytes
        return features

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
