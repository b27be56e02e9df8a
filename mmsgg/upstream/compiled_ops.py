"""Lets mmdet import on mmcv-lite.

`mmdet.models` imports `mmcv.ops`, which loads the compiled `mmcv._ext` at once, although query
detectors call none of it.
"""

import pkgutil
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType, SimpleNamespace
from typing import Any, NoReturn

EXTENSION = "mmcv._ext"


class _MissingExtension(ModuleType):
    """Has every op, and says what is wrong when one is called."""

    def __getattr__(self, name: str) -> Callable[..., NoReturn]:
        if name.startswith("__"):
            raise AttributeError(name)

        def missing(*args: Any, **kwargs: Any) -> NoReturn:
            raise NotImplementedError(
                f"the op {name!r} needs mmcv's compiled extension, and only mmcv-lite is "
                "installed; install the full mmcv to use this component"
            )

        return missing


def has_compiled_ops() -> bool:
    """Whether mmcv's real extension is installed."""
    placeholder = isinstance(sys.modules.get(EXTENSION), _MissingExtension)
    return not placeholder and find_spec(EXTENSION) is not None


def install_placeholder() -> None:
    """Stands in for the extension where it is absent."""
    if not has_compiled_ops():
        module = _MissingExtension(EXTENSION)
        module.__spec__ = ModuleSpec(EXTENSION, loader=None)
        sys.modules[EXTENSION] = module


def supply_find_loader() -> None:
    """MMEngine looks for the extension with `pkgutil.find_loader`, which Python 3.14 removed."""
    if not hasattr(pkgutil, "find_loader"):
        from mmengine.utils.dl_utils import misc

        misc.pkgutil = SimpleNamespace(find_loader=lambda name: has_compiled_ops() or None)
