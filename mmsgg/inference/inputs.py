"""The images that users point at: files, folders, globs, bytes, arrays and PIL images."""

# Unlike pathlib, os.path takes an unreadable path for a missing one, and is quick on many files.
# ruff: noqa: PTH100, PTH112, PTH207

import glob
import io
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import cast

import numpy as np
from PIL import Image

from mmsgg.errors import InputError
from mmsgg.formats.pictures import picture_size, read_picture, to_pixels

InMemory = bytes | bytearray | np.ndarray | Image.Image
Input = str | os.PathLike | InMemory
# The last row cannot be read. Listing it makes such an image a named failure, not a silent gap.
SUFFIXES = {
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm"),
    *(".heic", ".heif", ".avif", ".jxl"),
}
VIDEO_SUFFIXES = {
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".wmv", ".flv", ".3gp", ".ogv", ".mxf"),
    *(".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".y4m"),
}


@dataclass(slots=True)
class Source:
    """One image, not yet decoded. One that is in memory has its position as its id."""

    image_id: str | int
    content: str | InMemory

    @classmethod
    def of(cls, position: int, item: object) -> "Source":
        """An image in memory, or one file."""
        if isinstance(item, str | os.PathLike):
            return cls(position, os.fspath(item))
        if not isinstance(item, InMemory):
            raise InputError(
                f"input {position} is of type {type(item).__name__}; "
                "give a path, an image file's bytes, a NumPy array or a PIL image"
            )
        return cls(position, item)

    @property
    def file_name(self) -> str | None:
        return _text(self.content) if isinstance(self.content, str) else None

    @property
    def name(self) -> str:
        """What a message calls it."""
        return self.file_name or f"input {self.image_id}"

    def read(self) -> np.ndarray:
        """The upright uint8 [H, W, 3] RGB pixels."""
        if isinstance(self.content, str):
            if os.path.isdir(self.content):
                raise InputError(f"{self.name}: the folder cannot be read")
            return read_picture(self.content)
        if isinstance(image := self.content, bytes | bytearray):
            return read_picture(cast(Path, _Named(image, self.name)))
        try:
            return to_pixels(image if isinstance(image, Image.Image) else _from_array(image))
        except (OSError, ValueError) as error:
            raise InputError(f"{self.name}: {error}") from error


class _Named(io.BytesIO):
    """An encoded image that messages call by a name."""

    def __init__(self, content: bytes | bytearray, name: str) -> None:
        super().__init__(content)
        self._name = name

    def __str__(self) -> str:
        return self._name


def _from_array(array: np.ndarray) -> Image.Image:
    channels = array.shape[2:] in ((), (1,), (3,), (4,))
    if array.dtype not in (np.uint8, np.uint16) or array.ndim < 2 or not channels or not array.size:
        raise ValueError(
            "an array must be uint8 or uint16, and [H, W], [H, W, 3] RGB or [H, W, 4] RGBA; "
            f"this is {array.dtype} {list(array.shape)}"
        )
    pixels = array if array.dtype == np.uint8 else (array >> 8).astype(np.uint8)
    return Image.fromarray(pixels[..., 0] if array.shape[2:] == (1,) else pixels)


def _text(path: str) -> str:
    """A path as valid Unicode, which a name in a legacy encoding is not."""
    return os.fsencode(path).decode(errors="backslashreplace")


def is_picture(path: str) -> bool:
    """Whether a file is named as an image, sound or not, or else reads as one."""
    if Path(path).suffix.lower() in SUFFIXES:
        return True
    try:
        return Path(path).is_file() and bool(picture_size(path))
    except (InputError, OSError):
        return False


def is_video(path: object) -> bool:
    """Whether this is a path that is named as a video."""
    return isinstance(path, str | os.PathLike) and Path(path).suffix.lower() in VIDEO_SUFFIXES


def find_pictures(
    inputs: Input | Iterable[Input], wanted: Callable[[str], bool] | None = None
) -> list[Source]:
    """The images in order; those of a folder or a glob are sorted by path.

    An id is the path below the folder that was given, or a file's name. If that would give two
    files one id, all ids are paths below the folder that holds every file.

    Args:
        wanted: decides on every file. Without it, a named file is always taken, and of the files
            in a folder or a glob, the images.
    """
    is_batch = isinstance(inputs, np.ndarray) and inputs.ndim == 4
    # A tensor is refused as a whole, and not row by row. None is what cv2.imread fails with.
    is_one = (isinstance(inputs, Input | None) and not is_batch) or hasattr(inputs, "dim")
    sources = []
    for position, item in enumerate([inputs] if is_one else cast(Iterable, inputs)):
        if isinstance(item, str | os.PathLike):
            sources += _expand(os.fspath(item), wanted)
        else:
            sources.append(Source.of(position, item))
    _separate_ids([source for source in sources if isinstance(source.content, str)])
    return sources


def _expand(given: str, wanted: Callable[[str], bool] | None) -> list[Source]:
    path = Path(given).expanduser()
    if given and path.is_dir():
        root, matches = path, [str(path)]
    elif given and path.exists():
        return [Source(_text(path.name), str(path))] if not wanted or wanted(str(path)) else []
    elif matches := glob.glob(str(path) if given else "", recursive=True):
        root = Path(*takewhile(lambda part: not glob.has_magic(part), path.parts))
    else:
        raise InputError(f"{given}: there is no such file or folder")
    seen: set[Path] = set()
    files = sorted({file for match in matches for file in files_below(match, seen)})
    keep = wanted or is_picture
    return [source_below(root, file) for file in files if keep(file) or os.path.isdir(file)]


def files_below(path: str, seen: set[Path]) -> Iterator[str]:
    """The file itself, or those below a folder, hidden ones aside. Links are followed once.

    A folder that cannot be listed stands for its files, and fails by name when it is read.
    """
    if not os.path.isdir(path):
        yield path
    elif (real := Path(path).resolve()) not in seen:
        seen.add(real)
        try:
            # Links go last, so that a folder is listed under its own name.
            entries = sorted(os.scandir(path), key=lambda entry: (entry.is_symlink(), entry.name))
        except OSError:
            yield path
            return
        for entry in entries:
            if not entry.name.startswith("."):
                may_be_folder = entry.is_symlink() or entry.is_dir()
                yield from files_below(entry.path, seen) if may_be_folder else [entry.path]


def source_below(root: str | Path, file: str) -> Source:
    """A file whose id is its path below `root`."""
    return Source(_text(os.path.relpath(file, root).replace(os.sep, "/")), file)


def _separate_ids(files: list[Source]) -> None:
    places = [os.path.abspath(str(file.content)) for file in files]
    ids = [file.image_id for file in files]
    if len(set(zip(ids, places, strict=True))) > min(len(set(ids)), len(set(places))):
        root = os.path.commonpath([Path(place).parent for place in places])
        for file, place in zip(files, places, strict=True):
            file.image_id = source_below(root, place).image_id
