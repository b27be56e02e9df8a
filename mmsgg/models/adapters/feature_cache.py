"""Computes the output of a frozen backbone and encoder once for each distinct input."""

import hashlib
from collections.abc import Callable

import torch
from mmdet.structures import DetDataSample, SampleList
from torch import Tensor, nn

from mmsgg.errors import InputError
from mmsgg.models.structures import ImageFeatures

Encode = Callable[[Tensor, SampleList], ImageFeatures]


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

    def features(
        self,
        inputs: Tensor,
        samples: SampleList,
        encode: Encode,
        position_code: Callable[[Tensor], Tensor],
    ) -> ImageFeatures:
        """The padded features of a batch [B, 3, H, W], each picture encoded alone.

        `position_code` maps a padding mask [B, h, w] to codes [B, D, h, w].
        """
        self._follow_weights()
        maps = [
            self._map(picture[:, : sample.img_shape[0], : sample.img_shape[1]], encode)
            for picture, sample in zip(inputs, samples, strict=True)
        ]
        height, width = (max(each.shape[axis] for each in maps) for axis in (0, 1))
        tokens = inputs.new_zeros(len(maps), height, width, maps[0].shape[2])
        padding = torch.ones(tokens.shape[:3], dtype=torch.bool, device=inputs.device)
        for index, each in enumerate(maps):
            tokens[index, : each.shape[0], : each.shape[1]] = each
            padding[index, : each.shape[0], : each.shape[1]] = False
        position = position_code(padding).flatten(2).mT
        return ImageFeatures(tokens.flatten(1, 2), position, padding.flatten(1), (height, width))

    @torch.no_grad()
    def _map(self, picture: Tensor, encode: Encode) -> Tensor:
        """[h, w, D] the features of one unpadded picture [3, H, W]."""
        shape = tuple(picture.shape[1:])
        digest = hashlib.sha256(picture.cpu().contiguous().numpy().data).digest()
        key = (shape, digest, torch.is_autocast_enabled(picture.device.type))
        if key in self.entries:
            return self.entries[key]
        sample = DetDataSample(metainfo={"img_shape": shape, "batch_input_shape": shape})
        encoded = encode(picture[None], [sample])
        features = encoded.tokens[0].unflatten(0, encoded.grid).cpu()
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
