"""The registries. Each descends from MMEngine's through mmdet's, so plain names reach all three."""

from contextlib import nullcontext
from typing import Any

import mmsgg.upstream  # noqa: F401

# isort: split
from mmdet import registry as mmdet
from mmengine.registry import Registry


class _OwnScopeRegistry(Registry):
    """MMEngine builds from the default scope's registry, whichever one was asked, so our names
    would go missing after a stock mmdet runner or `init_default_scope("mmdet")`."""

    def switch_scope_and_registry(self, scope: str | None) -> Any:
        return super().switch_scope_and_registry(scope or self.scope)


class _RunnerRegistry(Registry):
    """As above, but a runner sets the default scope, which must outlast its building."""

    def switch_scope_and_registry(self, scope: str | None) -> Any:
        return super().switch_scope_and_registry(scope) if scope else nullcontext(self)


def _child(parent: Registry, *locations: str, kind: type = _OwnScopeRegistry) -> Registry:
    # A registry imports only its own locations on look-up, so it must list its parent's too.
    return kind(
        parent.name, parent=parent, scope="mmsgg", locations=[*parent._locations, *locations]
    )


DATASETS = _child(mmdet.DATASETS, "mmsgg.datasets")
DATA_SAMPLERS = _child(mmdet.DATA_SAMPLERS, "mmsgg.datasets")
TRANSFORMS = _child(mmdet.TRANSFORMS, "mmsgg.datasets")

MODELS = _child(mmdet.MODELS, "mmsgg.models")
TASK_UTILS = _child(mmdet.TASK_UTILS, "mmsgg.models", "mmsgg.modelfile.transfer")
WEIGHT_INITIALIZERS = _child(mmdet.WEIGHT_INITIALIZERS, "mmsgg.models")

EVALUATOR = _child(mmdet.EVALUATOR, "mmsgg.engine")
HOOKS = _child(mmdet.HOOKS, "mmsgg.engine")
LOG_PROCESSORS = _child(mmdet.LOG_PROCESSORS, "mmsgg.engine")
LOOPS = _child(mmdet.LOOPS, "mmsgg.engine")
METRICS = _child(mmdet.METRICS, "mmsgg.engine")
MODEL_WRAPPERS = _child(mmdet.MODEL_WRAPPERS, "mmsgg.engine")
OPTIMIZERS = _child(mmdet.OPTIMIZERS, "mmsgg.engine")
OPTIM_WRAPPERS = _child(mmdet.OPTIM_WRAPPERS, "mmsgg.engine")
OPTIM_WRAPPER_CONSTRUCTORS = _child(mmdet.OPTIM_WRAPPER_CONSTRUCTORS, "mmsgg.engine")
PARAM_SCHEDULERS = _child(mmdet.PARAM_SCHEDULERS, "mmsgg.engine")
RUNNERS = _child(mmdet.RUNNERS, "mmsgg.engine", kind=_RunnerRegistry)
VISBACKENDS = _child(mmdet.VISBACKENDS, "mmsgg.engine")
VISUALIZERS = _child(mmdet.VISUALIZERS, "mmsgg.engine")
