"""Applies `--cfg-options`, and refuses a key that nothing would read."""

import inspect
from collections.abc import Iterator
from typing import Any

from mmsgg import registry  # First, since mmcv and mmdet need its workarounds.

# isort: split
from mmcv.cnn.bricks.transformer import FFN, MultiheadAttention
from mmdet.models import layers
from mmengine.config import Config
from mmengine.registry import Registry
from mmengine.runner import Runner
from torch.utils.data import DataLoader

from mmsgg.errors import InputError, suggestion
from mmsgg.formats import Filters

# What reads the parts of a config that have no `type`, by the end of their key.
READERS: dict[str, tuple[Any, ...]] = {
    "_dataloader": (DataLoader,),
    "filters": (Filters,),
    "randomness": (Runner.set_randomness,),
    "positional_encoding": (layers.SinePositionalEncoding,),
    "encoder": (layers.DetrTransformerEncoder,),
    "decoder": (layers.DABDetrTransformerDecoder,),
    "layer_cfg": (layers.DetrTransformerDecoderLayer,),
    "attn_cfg": (MultiheadAttention, layers.ConditionalAttention),
    "ffn_cfg": (FFN,),
}
# Keys that MMEngine takes out before it calls the reader, by the end of their parent's key.
EXTRA_KEYS = {
    # Not custom_imports, which is acted on while the file is read, and so before any override.
    "config": (
        "activation_checkpointing compile find_unused_parameters model_wrapper_cfg runner_type "
        "sync_bn"
    ),
    "_dataloader": "num_batch_per_epoch",
    "vocabulary": "entities predicates stuff",
    "optim_wrapper": "constructor paramwise_cfg",
    "paramwise_cfg": (
        "custom_keys bias_lr_mult bias_decay_mult norm_decay_mult flat_decay_mult "
        "dwconv_decay_mult dcn_offset_lr_mult bypass_duplicate"
    ),
    "auto_scale_lr": "enable base_batch_size",
    "clip_grad": "type max_norm norm_type clip_value",
    "norm_cfg": "requires_grad",
    "env_cfg": "cudnn_benchmark mp_cfg dist_cfg resource_limit",
}
# Their keys are the user's to choose.
FREE_FORM = {"custom_keys", "default_hooks", "synonyms", "descriptions", "dist_cfg", "mp_cfg"}


def apply_overrides(cfg: Config, overrides: dict) -> None:
    """Sets dotted keys. Each must be in the config already, or be accepted by its component."""
    before = cfg.to_dict()
    try:
        cfg.merge_from_dict(overrides)
    except (TypeError, LookupError, AttributeError, AssertionError) as error:
        raise InputError(f"--cfg-options {' '.join(overrides)} does not fit: {error}") from error
    _check(before, cfg.to_dict(), ())
    for name in {key.partition(".")[0] for key in overrides} - _accepted({}, ()).keys():
        places = list(_copies(before.get(name), before, ())) if name in before else []
        advice = "; set " + " or ".join(places) if places else ""
        raise InputError(
            f"--cfg-options: {name!r} is only a variable of the config file, and changing it now "
            f"would have no effect{advice}"
        )


def _copies(wanted: Any, value: Any, path: tuple[str, ...]) -> Iterator[str]:
    """The dotted keys, below the top level, that hold `wanted`."""
    if len(path) > 1 and value == wanted:
        yield ".".join(path)
    for key, part in _entries(value).items():
        yield from _copies(wanted, part, (*path, key))


def _check(before: Any, after: Any, path: tuple[str, ...]) -> None:
    if before == after or not isinstance(after, dict | list | tuple):
        return
    old, new = _entries(before), _entries(after)
    if (
        isinstance(after, dict)
        and not (path and path[-1] in FREE_FORM)
        and "custom_keys" not in path
    ):
        _check_keys(old, new, path)
    for key, value in new.items():
        _check(old.get(key), value, (*path, key))


def _entries(value: Any) -> dict[str, Any]:
    if isinstance(value, list | tuple):
        return {str(index): part for index, part in enumerate(value)}
    return value if isinstance(value, dict) else {}


def _check_keys(old: dict, new: dict, path: tuple[str, ...]) -> None:
    known = old
    if not new.keys() <= old.keys() or new.get("type") != old.get("type"):
        known = {"type": None, "_scope_": None} | _accepted(new, path) | old
    for key, value in new.items():
        dotted = ".".join((*path, key))
        if key not in known:
            raise InputError(f"--cfg-options: unknown key {dotted!r}{suggestion(key, known)}")
        # Any word would count as true. At the top level, `resume` and `compile` do take words.
        if path and isinstance(value, str) and isinstance(known[key], int | float):
            kind = "True or False" if isinstance(known[key], bool) else "a number"
            raise InputError(f"--cfg-options: {dotted} takes {kind}, not {value!r}")


def _accepted(part: dict, path: tuple[str, ...]) -> dict[str, Any]:
    """The keys that the reader of `part` takes, with any defaults."""
    name = path[-1] if path else "config"
    readers = [r for end, each in READERS.items() if name.endswith(end) for r in each]
    if "type" in part and name != "clip_grad":
        readers = _components(part["type"], path)
    extra = [key for end, keys in EXTRA_KEYS.items() if name.endswith(end) for key in keys.split()]
    if "hooks" in "".join(path[:1]):
        extra.append("priority")
    parameters = [
        each for reader in (readers if path else [Runner]) for each in _parameters(reader)
    ]
    return {each.name: each.default for each in reversed(parameters)} | dict.fromkeys(extra)


def _components(name: Any, path: tuple[str, ...]) -> list[Any]:
    if not isinstance(name, str):
        return [name]
    registries = [each for each in vars(registry).values() if isinstance(each, Registry)]
    found = [component for each in registries if (component := each.get(name))]
    if not found:
        raise InputError(
            f"--cfg-options: {'.'.join(path)}.type is {name!r}, which is not registered"
        )
    return found


def _parameters(reader: Any) -> Iterator[inspect.Parameter]:
    """The keywords that `reader` takes, those that it passes on to its bases included."""
    for each in reader.__mro__[:-1] if inspect.isclass(reader) else [reader]:
        parameters = inspect.signature(each.__init__ if inspect.isclass(each) else each).parameters
        yield from (p for p in parameters.values() if p.name not in ("self", "args", "kwargs"))
        if not any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
            return
