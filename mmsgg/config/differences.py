"""A config as flat settings, by which two runs are compared."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from mmengine.config import Config


def settings(cfg: Config) -> dict[str, Any]:
    """A config's values by dotted key, as JSON data, without the seed and the work folder."""
    flat = dict(_flatten(json.loads(json.dumps(cfg.to_dict(), default=repr))))
    return {k: v for k, v in flat.items() if k not in ("work_dir", "resume", "randomness.seed")}


def differences(base: Mapping[str, Any], other: Mapping[str, Any]) -> list[str]:
    """What turns the settings `base` into `other`."""
    changed = [f"{key}={other[key]}" for key in other if key not in base or base[key] != other[key]]
    # The old arguments of a part that was replaced go without saying.
    replaced = tuple(c.split("=")[0].removesuffix("type") for c in changed if ".type=" in c)
    gone = [key for key in base if key not in other and base[key] is not None]
    return changed + [f"no {key}" for key in gone if not key.startswith(replaced)]


def _flatten(value: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    nested = isinstance(value, list) and any(isinstance(part, dict) for part in value)
    if nested or isinstance(value, dict):
        for key, part in enumerate(value) if nested else value.items():
            yield from _flatten(part, f"{prefix}{key}.")
    else:
        yield prefix[:-1], value
