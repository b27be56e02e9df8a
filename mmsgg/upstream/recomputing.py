"""MMEngine's `activation_checkpointing` passes no keyword arguments, which transformer layers
need, and its reentrant mode leaves a backbone without gradients, since pictures need none."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import partial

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
            module.forward = partial(checkpoint, module.forward, use_reentrant=False)
