"""The one place where configs are compared. It takes plain dicts, and needs no torch."""

import json
from collections.abc import Iterator, Mapping
from typing import Any


def flattened(config: Mapping[str, Any]) -> dict[str, Any]:
    """A nested dict's values by dotted key, as JSON data, so that a tuple equals a list."""
    return dict(_leaves(json.loads(json.dumps(config, default=repr))))


def settings(cfg: Any) -> dict[str, Any]:
    """A `Config`, flattened, without the seed and the work folder."""
    flat = flattened(cfg.to_dict())
    return {k: v for k, v in flat.items() if k not in ("work_dir", "resume", "randomness.seed")}


def changes(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    """Where two nested dicts differ, as in "model.task was sgdet, and is predcls"."""
    old, new = flattened(before), flattened(after)
    return [f"{key} was {old.get(key)}, and is {new.get(key)}" for key in _changed(old, new)]


def differences(base: Mapping[str, Any], other: Mapping[str, Any]) -> list[str]:
    """What turns the settings `base` into `other`, as in "model.task=predcls"."""
    return [f"{key}={other[key]}" if key in other else f"no {key}" for key in _changed(base, other)]


def _changed(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    changed = [key for key in new if key not in old or old[key] != new[key]]
    # The old arguments of a part that was replaced go without saying.
    replaced = tuple(key.removesuffix("type") for key in changed if key.endswith(".type"))
    gone = [key for key in old if key not in new and old[key] is not None]
    return changed + [key for key in gone if not key.startswith(replaced)]


def _leaves(value: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    nested = isinstance(value, list) and any(isinstance(part, dict) for part in value)
    if nested or isinstance(value, dict):
        for key, part in enumerate(value) if nested else value.items():
            yield from _leaves(part, f"{prefix}{key}.")
    else:
        yield prefix[:-1], value
