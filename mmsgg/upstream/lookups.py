"""Two look-ups for which MMEngine has no hook: of a component's name, and of a `_base_` file."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import RLock
from typing import Any

from mmengine.config import Config
from mmengine.registry import Registry

_LOCK = RLock()  # Or one thread could undo another's replacement.


@contextmanager
def checked_components(check: Callable[[str], None]) -> Iterator[None]:
    """Calls `check` on each name before a registry resolves it, which may import a module."""

    def get(registry: Registry, name: str) -> Any:
        check(name)
        return original(registry, name)

    with _replaced(Registry, "get", get) as original:
        yield


@contextmanager
def named_bases(find: Callable[[str, Path], Path | None]) -> Iterator[None]:
    """Lets `find` turn an entry of `_base_` and its file's folder into a path, or leave it to
    MMEngine with None.

    MMEngine's `package::file` knows only OpenMMLab's packages, and finds even those through
    `pkg_resources`, which setuptools no longer has.
    """

    def get(base: str, filename: str) -> Any:
        return original(str(find(base, Path(filename).parent) or base), filename)

    with _replaced(Config, "_get_cfg_path", staticmethod(get)) as original:
        yield


@contextmanager
def _replaced(owner: type, name: str, replacement: Any) -> Iterator[Any]:
    with _LOCK:
        original = vars(owner)[name]
        setattr(owner, name, replacement)
        try:
            yield original
        finally:
            setattr(owner, name, original)
