"""Building from a stored config, without running code that the file chooses or filling the memory.

MMEngine imports and calls any dotted name that is given as a `type`, and some registered
components read files, fetch URLs or `eval` an argument. So a stored config may name only
components that are known to do none of that, or that the user has registered with mmsgg.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
from mmengine.config import ConfigDict
from mmengine.registry import Registry
from torch import Tensor, nn

from mmsgg.datasets import PackSceneGraph, build_pipeline
from mmsgg.datasets.pipeline import check_reversible, steps
from mmsgg.errors import InputError
from mmsgg.modelfile.header import Header, naming_file
from mmsgg.modelfile.limits import MAX_MODULES, SPARE_PARAMETERS
from mmsgg.registry import MODELS, TASK_UTILS, TRANSFORMS
from mmsgg.upstream.lookups import checked_components

SAFE_MODULES = (
    "torch.nn.",
    "mmcv.cnn.bricks.",
    "mmdet.models.backbones.",
    "mmdet.models.necks.",
    "mmdet.models.layers.",
    "mmdet.models.losses.",
    "mmdet.models.data_preprocessors.data_preprocessor",
    "mmdet.models.task_modules.assigners.",
    "mmdet.models.task_modules.samplers.",
)
SAFE_NAMES = {
    *("DETR", "ConditionalDETR", "DABDETR", "DeformableDETR", "DINO", "Mask2Former"),
    *("DETRHead", "ConditionalDETRHead", "DABDETRHead", "DeformableDETRHead", "DINOHead"),
    "Mask2FormerHead",
    *("MaskFormerFusionHead", "Resize", "FixScaleResize", "FixShapeResize", "Pad"),
    "ResizeShortestEdge",
}


def build_part(header: Header, build: Callable, part: Any) -> Any:
    """Builds a part of a file's config."""
    bounded = bounded_building(header.path.stat().st_size)
    with naming_file(header.path):
        check_types(header.config)
    with header.naming_faults("does not build"), checking_names(part), bounded:
        return build(ConfigDict(part=part).part)


def stored_decoder(header: Header) -> Any:
    return build_part(header, TASK_UTILS.build, header.config["model"]["decoder"])


def stored_pipeline(header: Header) -> Callable[[dict], dict]:
    """mmdet's transforms that make the network's input from an image."""
    pipeline = build_part(header, build_pipeline, header.config["pipeline"])
    if not any(isinstance(step, PackSceneGraph) for step in pipeline.transforms[-1:]):
        raise InputError(f"{header.path}: its pipeline does not end with PackSceneGraph")
    with header.naming_faults("does not run"):
        check_reversible(list(steps(pipeline.transforms)))
        # Transforms look at most of their arguments only when they get an image.
        pipeline({"img": np.zeros((48, 64, 3), np.uint8), "img_id": ""})
    return pipeline


@contextmanager
def bounded_building(file_bytes: int) -> Iterator[None]:
    """Stops building a model that outgrows its file.

    A layer registers its weights before it fills them, so until then they take no memory.
    """
    limit, parameters, modules = file_bytes + SPARE_PARAMETERS, 0, 0

    def count(owner: nn.Module, name: str, part: Any) -> None:
        nonlocal parameters, modules
        modules += isinstance(part, nn.Module)
        parameters += part.numel() if isinstance(part, Tensor) else 0
        if parameters > limit:
            raise InputError(f"it asks for over {limit:,} parameters, far more than the file holds")
        if modules > MAX_MODULES:
            raise InputError(f"it asks for more than the limit of {MAX_MODULES:,} layers")

    hooks = nn.modules.module
    with (
        hooks.register_module_module_registration_hook(count),
        hooks.register_module_parameter_registration_hook(count),
        hooks.register_module_buffer_registration_hook(count),
    ):
        yield


def check_types(value: Any, place: str = "config") -> None:
    """Refuses a stored config in which any `type` is not a safe, registered component."""
    if isinstance(value, dict | list | tuple):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            if key == "type":
                _check_type(part, f"{place}.type")
            check_types(part, f"{place}.{key}")


def checking_names(config: Any) -> AbstractContextManager[None]:
    """The context in which to build from a stored config.

    Some components make a `type` of another argument, as ConvModule does of `padding_mode`. So any
    string of the config that reaches a registry is checked as a `type` is.
    """
    strings = set(_strings(config))

    def check(name: str) -> None:
        if name in strings:
            _check_type(name, "an argument that names a component")

    return checked_components(check)


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for part in value.items() if isinstance(value, dict) else value:
            yield from _strings(part)


def _check_type(name: Any, place: str) -> None:
    found = list(_registered(name)) if isinstance(name, str) else []
    if not found:
        raise InputError(
            f"{place} is {name!r}, which is not a registered component. If it is your own, "
            "name its module with --import, or import it first"
        )
    if not all(_is_safe(registry, component) for registry, component in found):
        raise InputError(f"{place} is {name!r}, which a model file may not use")


def _registered(name: str) -> Iterator[tuple[Registry, Any]]:
    """What `name` could resolve to. It never calls `Registry.get`, which would import it."""
    scope, key = Registry.split_scope_key(name)
    for registry in MODELS, TASK_UTILS, TRANSFORMS:
        registry.import_from_location()
        while registry is not None:
            if key in registry.module_dict and scope in (None, registry.scope):
                yield registry, registry.module_dict[key]
            registry = registry.parent


def _is_safe(registry: Registry, component: Any) -> bool:
    if registry.scope == "mmsgg":
        return True
    return component.__module__.startswith(SAFE_MODULES) or component.__name__ in SAFE_NAMES
