"""Saving drawings and charts, with the mark by which a later run may replace them."""

import hashlib
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL import Image, PngImagePlugin

from mmsgg.errors import InputError
from mmsgg.graph.files import check_replaceable, free_path, mark, replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_NAME_BYTES, MAX_DEPTH = 200, 12
_UNSAFE = re.compile(r'^\.|^$|[\x00-\x1f\x7f\\:*?"<>|]')
_CHART_SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg", ".webp")


def path_for(folder: Path, key: str, suffix: str) -> Path:
    """A path below `folder` that no other image id gets, whatever characters the id holds.

    `a/1.jpg` gives `a/1.jpg` plus `suffix`.
    """
    parts = [
        _UNSAFE.sub("_", part).encode(errors="replace")[:MAX_NAME_BYTES].decode(errors="ignore")
        for part in key.split("/")[-MAX_DEPTH:]
    ]
    if "/".join(parts) != key:
        parts[-1] += "-" + hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()[:10]
    return folder.joinpath(*parts[:-1], parts[-1] + suffix)


def save_drawing(drawing: Image.Image, folder: Path, key: str, suffix: str = ".png") -> Path:
    """Writes a PNG below `folder`. It may replace an earlier drawing, but no other file."""
    path = free_path(path_for(folder, key, suffix))
    info = PngImagePlugin.PngInfo()
    info.add_text("Software", mark(path))
    with replacing(path) as partial:
        drawing.save(partial, pnginfo=info, compress_level=1)
    return path


def check_chart_path(path: Path) -> None:
    if path.suffix.lower() not in _CHART_SUFFIXES:
        raise InputError(f"{path}: a chart's name must end in one of {', '.join(_CHART_SUFFIXES)}")
    check_replaceable(path)


def save_chart(figure: "Figure", path: Path) -> None:
    """Writes the format that the suffix names. It replaces no file but an earlier chart."""
    check_chart_path(path)
    options: dict[str, Any] = {"metadata": {"Creator": mark(path)}}
    if path.suffix.lower() in (".jpg", ".jpeg", ".webp"):
        options = {"pil_kwargs": {"xmp": f"<creator>{mark(path)}</creator>".encode()}}
    with replacing(path) as partial:
        figure.savefig(partial, dpi=130, **options)
