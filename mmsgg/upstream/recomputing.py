"""MMEngine's `activation_checkpointing` passes no keyword arguments, which transformer layers
need, and its reentrant mode leaves a backbone without gradients, since images need none."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from mmsgg.errors import InputError


def recompute_activations(model: nn.Module, patterns: str | Sequence[str]) -> None:
    """Makes the named sub-modules run again in the backward pass, and keep no activations until
    then. In a dotted name, `*` stands for any one part."""
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        modules = [
            module
            for name, module in model.named_modules()
            if fnmatchcase(name, pattern) and name.count(".") == pattern.count(".")
        ]
        if not modules:
            raise InputError(f"activation_checkpointing: the model has no module {pattern!r}")
        for module in modules:
            recompute_in_backward(module)


def recompute_in_backward(module: nn.Module) -> None:
    """As `recompute_activations`, for this one module."""
    module.forward = partial(_forward, module)


def _forward(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
    forward = partial(type(module).forward, module, *args, **kwargs)
    if not (module.training and torch.is_grad_enabled()):
        return forward()
    # Torch replays a GPU's dropout only if it finds a tensor of that GPU among these arguments. It
    # looks neither at keywords nor into dataclasses, so it is shown a weight too.
    on_device = next(module.parameters(), None), args, kwargs
    return checkpoint(lambda _: forward(), on_device, use_reentrant=False)
