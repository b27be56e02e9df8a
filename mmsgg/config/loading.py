"""Finds and reads configs."""

from functools import partial
from importlib.resources import files
from os.path import normpath
from pathlib import Path

from mmengine.config import Config

import mmsgg
from mmsgg.config.overrides import apply_overrides
from mmsgg.errors import InputError, suggestion
from mmsgg.upstream.config_text import QuickConfig
from mmsgg.upstream.lookups import named_bases

_PACKAGE = Path(mmsgg.__file__).parent
# A wheel has the configs inside the package; a checkout has them beside it.
CONFIG_ROOT = (
    _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
)


def shipped_configs() -> dict[str, Path]:
    """Every runnable config that comes with mmsgg, by name."""
    paths = sorted(CONFIG_ROOT.rglob("*.py"))
    return {
        path.stem: path for path in paths if "_base_" not in path.relative_to(CONFIG_ROOT).parts
    }


def load_config(config: str | Path, overrides: dict | None = None) -> Config:
    """Reads a config file, or a shipped config by name, and applies dotted `overrides`.

    A file's `_base_` may name a shipped config too, or give any file below our or mmdet's
    `configs/`, as in "mmsgg::_base_/datasets/vg.py".
    """
    path, shipped = Path(config), shipped_configs()
    if not path.is_file():
        name = str(config).removesuffix(".py")
        if name not in shipped:
            raise InputError(
                f"{config}: no such file or shipped config{suggestion(path.stem, shipped)}"
            )
        path = shipped[name]
    try:
        with named_bases(partial(_find_base, shipped=shipped)):
            cfg = QuickConfig(Config.fromfile(path).to_dict(), filename=str(path))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except Exception as error:  # The file is the user's own code, and may raise anything.
        raise InputError(f"{path} cannot be read: {type(error).__name__}: {error}") from error
    apply_overrides(cfg, overrides or {})
    return cfg


def _find_base(base: str, folder: Path, shipped: dict[str, Path]) -> Path | None:
    package, _, name = base.rpartition("::")
    if package == "mmdet":
        return Path(str(files("mmdet")), ".mim", "configs", name)
    if package not in ("", "mmsgg"):
        return None
    if name in shipped:
        return shipped[name]
    if not Path(name).suffix:
        raise InputError(f"_base_: no shipped config is named {name!r}{suggestion(name, shipped)}")
    if package:
        return CONFIG_ROOT / name
    # A config that was copied out of a checkout still finds its shipped base.
    _, checkout, below = name.partition("../configs/")
    # MMEngine shortens "folder/.." without following links, so this must look in the same place.
    return CONFIG_ROOT / below if checkout and not Path(normpath(folder / name)).exists() else None
