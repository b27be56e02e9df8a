"""Copies between the host and a GPU.

The host queues a GPU's work ahead of time. A read, or an upload in the usual way, waits for the
whole queue, after which the GPU idles until the host has queued more.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode


def upload(values: Any, like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """As `like.new_tensor(values, dtype=dtype)`, without waiting for the device."""
    on_host = torch.as_tensor(values, dtype=dtype or like.dtype)
    # Only CUDA is known to have taken the values by the time that the call returns.
    return on_host.to(like.device, non_blocking=like.is_cuda)


def to_host(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Detached CPU copies of tensors of any types and shapes, in one read."""
    if all(each.is_cpu for each in tensors):
        return [each.detach() for each in tensors]
    packed = (each.detach().clone(memory_format=torch.contiguous_format) for each in tensors)
    flat = [each.flatten().view(torch.uint8) for each in packed]
    parts = torch.cat(flat).cpu().split([len(each) for each in flat])
    # Cloned, since a wider type needs an aligned address.
    return [p.clone().view(t.dtype).view(t.shape) for p, t in zip(parts, tensors, strict=True)]


def uploading_ahead(like: Tensor) -> AbstractContextManager:
    """A context for short calls into mmdet, in which `new_tensor` and `to` upload without waiting.

    It slows every operation down a little, so it is not for a whole network.
    """
    return _UploadingAhead() if like.is_cuda else nullcontext()


class _UploadingAhead(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable, types: Any, args: Sequence = (), kwargs: dict | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is Tensor.new_tensor and kwargs.get("device") in (None, args[0].device):
            return upload(args[1], args[0], kwargs.get("dtype"))
        if func is Tensor.to and args[0].is_cpu and len(args) == 2:
            kwargs = {"non_blocking": True} | kwargs
        return func(*args, **kwargs)
