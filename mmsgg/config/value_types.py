"""Names a config value of the wrong type, such as "1e-4" in quotes."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from inspect import Parameter
from numbers import Integral, Real
from typing import Any

from mmengine.config import Config

from mmsgg.config.overrides import READERS, _components, _entries, _parameters
from mmsgg.errors import InputError

_QUOTED = re.compile(r"true|false|[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_KINDS: dict[str, tuple[type, str]] = {
    "float": (Real, "a number"),
    "int": (Integral, "a whole number"),
    "bool": (Integral, "True or False"),
}


@contextmanager
def checked_types(cfg: Config) -> Iterator[None]:
    """Refuses a number or a truth value in quotes, since "False" would count as true.

    The libraries' annotations are too loose to refuse other values beforehand, so those are
    blamed only if the block fails with a TypeError.
    """

    def refuse(suspect: Callable[[Any], Any]) -> None:
        for cause in _faults(cfg.to_dict(), (), suspect):
            raise InputError(f"{cfg.filename or 'the config'}: {cause}")

    refuse(lambda value: isinstance(value, str) and _QUOTED.fullmatch(value))
    try:
        yield
    except TypeError:
        refuse(lambda value: True)
        raise


def _faults(part: Any, path: tuple[str, ...], suspect: Callable[[Any], Any]) -> Iterator[str]:
    for key, value in _entries(part).items():
        if path and isinstance(part, dict) and suspect(value):
            wants = [_wanted(p, value) for p in _reader_parameters(part, path) if p.name == key]
            if wants and wants[0]:
                yield f"{'.'.join((*path, str(key)))} takes {wants[0]}, not {value!r}"
        yield from _faults(value, (*path, str(key)), suspect)


def _reader_parameters(part: dict, path: tuple[str, ...]) -> list[Parameter]:
    with suppress(ValueError, TypeError, RuntimeError):  # Building it will say what is wrong.
        named = [r for end, each in READERS.items() if path[-1].endswith(end) for r in each]
        readers = _components(part["type"], path) if "type" in part else named
        return [parameter for reader in readers for parameter in _parameters(reader)]
    return []


def _wanted(parameter: Parameter, value: Any) -> str | None:
    """What a parameter takes, if that is a number or a truth value and `value` is not one."""
    default, stated = parameter.default, parameter.annotation
    names = set(re.findall(r"\w+", str(type(default) if stated is parameter.empty else stated)))
    names -= {"class", "typing", "Union", "torch", "Tensor"}
    optional = {"None", "NoneType", "Optional"}
    if value == default or (value is None and names & optional):
        return None
    if not (names := names - optional) or not names <= _KINDS.keys():
        return None
    kind, words = next(pair for name, pair in _KINDS.items() if name in names)
    return None if isinstance(value, kind) else words
