"""Files named after image ids, which are users' text and may hold anything."""

import hashlib
import re
from itertools import count
from pathlib import Path

from PIL import Image, PngImagePlugin

from mmsgg.graph.files import replacing

MAX_NAME_BYTES, MAX_DEPTH = 200, 12
_UNSAFE = re.compile(r'^\.|^$|[\x00-\x1f\x7f\\:*?"<>|]')
_MARK = "Software", "mmsgg"


def path_for(folder: Path, key: str, suffix: str) -> Path:
    """A path below `folder` that no other key gets. `a/1.jpg` gives `a/1.jpg` plus `suffix`."""
    parts = [
        _UNSAFE.sub("_", part).encode(errors="replace")[:MAX_NAME_BYTES].decode(errors="ignore")
        for part in key.split("/")[-MAX_DEPTH:]
    ]
    if "/".join(parts) != key:
        parts[-1] += "-" + hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()[:10]
    return folder.joinpath(*parts[:-1], parts[-1] + suffix)


def is_drawing(path: str | Path) -> bool:
    """Whether `save_drawing` wrote this file."""
    try:
        with PngImagePlugin.PngImageFile(path) as image:
            return image.info.get(_MARK[0]) == _MARK[1]
    except (OSError, SyntaxError, ValueError):
        return False


def save_drawing(drawing: Image.Image, folder: Path, key: str) -> Path:
    """Writes a PNG below `folder`. It may replace an earlier drawing, but no other file."""
    paths = (path_for(folder, key, f".{n}.png" if n else ".png") for n in count())
    path = next(path for path in paths if not path.exists() or is_drawing(path))
    info = PngImagePlugin.PngInfo()
    info.add_text(*_MARK)
    with replacing(path) as partial:
        drawing.save(partial, pnginfo=info, compress_level=1)
    return path
