"""The config inside a model file: JSON, checked as data before anything is built from it.

MMEngine imports and calls any dotted name that is given as a `type`, and some registered
components read files, fetch URLs or `eval` an argument. A stored config may so name only
components that are known to do none of that, or that the user has registered with mmsgg.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

from mmengine.registry import Registry

from mmsgg.errors import InputError
from mmsgg.modelfile.limits import check_number
from mmsgg.registry import MODELS, TASK_UTILS, TRANSFORMS
from mmsgg.upstream.lookups import checked_components

TUPLE = "__tuple__"  # mmdet tells lists from tuples, and JSON does not.
MAX_DEPTH = 32
# These say where starting weights come from, so a trained model has no use for them.
STARTING_KEYS = {"init_cfg", "pretrained"}
FORBIDDEN_KEYS = {*STARTING_KEYS, "custom_imports", "teacher_config", "backend_args", "_base_"}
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
    *("DETR", "ConditionalDETR", "DABDETR", "DINO", "Mask2Former"),
    *("DETRHead", "ConditionalDETRHead", "DABDETRHead", "DINOHead", "Mask2FormerHead"),
    *("MaskFormerFusionHead", "Resize", "FixScaleResize", "FixShapeResize", "Pad"),
}


def to_stored(value: Any) -> Any:
    """A config as JSON data, without the keys that name starting weights."""
    if isinstance(value, dict):
        return {key: to_stored(part) for key, part in value.items() if key not in STARTING_KEYS}
    if isinstance(value, list | tuple):
        parts = [to_stored(part) for part in value]
        return {TUPLE: parts} if isinstance(value, tuple) else parts
    return value


def from_stored(value: Any, place: str = "config", depth: int = 0) -> Any:
    """The config that `to_stored` was given. Refuses what could run code, read a file or
    fill the memory."""
    if depth > MAX_DEPTH:
        raise InputError(f"{place} is nested more than {MAX_DEPTH} deep")
    if isinstance(value, list):
        return [from_stored(part, f"{place}.{i}", depth + 1) for i, part in enumerate(value)]
    if not isinstance(value, dict):
        # A component could turn a list of pairs into a dict, whose keys would go unchecked.
        if value in (*FORBIDDEN_KEYS, "type", "_scope_"):
            raise InputError(f"{place} has the key {value!r} as a value, so it is refused")
        if isinstance(value, int | float):
            check_number(value, place)
        return value
    if isinstance(value.get(TUPLE), list):
        return tuple(from_stored(value[TUPLE], place, depth + 1))
    for key, part in value.items():
        _check_entry(key, part, f"{place}.{key}")
    return {key: from_stored(part, f"{place}.{key}", depth + 1) for key, part in value.items()}


def checking_names(config: Any) -> AbstractContextManager[None]:
    """The context in which to build from a stored config.

    Some components make a `type` of another argument, as ConvModule does of `padding_mode`. Any
    string of the config that reaches a registry is so checked as a `type` is.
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


def changes(stored: Any, now: Any, place: str) -> Iterator[str]:
    """Where two results of `to_stored` differ."""
    if isinstance(stored, dict) and isinstance(now, dict) and TUPLE not in stored:
        for key in stored | now:
            yield from changes(stored.get(key), now.get(key), f"{place}.{key}")
    elif isinstance(stored, list) and isinstance(now, list) and len(stored) == len(now):
        for index, parts in enumerate(zip(stored, now, strict=True)):
            yield from changes(parts[0], parts[1], f"{place}.{index}")
    elif stored != now:
        was, is_now = (v.get(TUPLE, v) if isinstance(v, dict) else v for v in (stored, now))
        yield f"{place} was {was}, and is {is_now}"


def _check_entry(key: str, value: Any, place: str) -> None:
    if key in FORBIDDEN_KEYS:
        raise InputError(f"{place} could import a module or read a file, so it is refused")
    if key == "_scope_" and value not in ("mmsgg", "mmdet", "mmengine"):
        raise InputError(f"{place} names the unknown scope {value!r}")
    if key == "type":
        _check_type(value, place)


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
