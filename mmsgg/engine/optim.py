"""Optimiser parts: parameter groups, and mixed precision that works on CPUs too."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mmengine.device import get_device
from mmengine.optim import DefaultOptimWrapperConstructor, OptimWrapper
from torch import nn

from mmsgg.models.accelerate.precision import fast_mode
from mmsgg.registry import OPTIM_WRAPPER_CONSTRUCTORS, OPTIM_WRAPPERS


@OPTIM_WRAPPERS.register_module()
class Bf16OptimWrapper(OptimWrapper):
    """Runs the network in bf16 where the hardware has it, and in fp32 elsewhere.

    MMEngine's `AmpOptimWrapper` refuses CPUs. bf16 has fp32's range, so no loss scale is needed.
    """

    @contextmanager
    def optim_context(self, model: nn.Module) -> Iterator[None]:
        with super().optim_context(model), fast_mode(get_device()):
            yield


@OPTIM_WRAPPER_CONSTRUCTORS.register_module()
class GroupedConstructor(DefaultOptimWrapperConstructor):
    """MMEngine's `paramwise_cfg` rules, with one group for each setting, not for each tensor,
    so that fused optimisers update many tensors in one call."""

    def add_params(
        self, params: list[dict], module: nn.Module, prefix: str = "", **kw: Any
    ) -> None:
        super().add_params(params, module, prefix, **kw)
        if prefix:  # MMEngine recurses through this method.
            return
        groups: dict[tuple, dict] = {}
        for group in params:
            options = {"lr": self.base_lr} | {k: v for k, v in group.items() if k != "params"}
            merged = groups.setdefault(tuple(sorted(options.items())), {"params": [], **options})
            merged["params"] += [tensor for tensor in group["params"] if tensor.requires_grad]
        params[:] = [group for group in groups.values() if group["params"]]
