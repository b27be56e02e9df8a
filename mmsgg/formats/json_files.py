"""The one place where a JSON file of labels is read."""

import codecs
import json
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import msgspec

from mmsgg.errors import InputError
from mmsgg.graph.annotations import PICTURE_SUFFIXES
from mmsgg.graph.files import BAD_JSON, json_fault, open_bytes
from mmsgg.graph.limits import MAX_FILE_BYTES
from mmsgg.graph.versions import Versioned

# Not any key whose value is an image's name: that may be a mask or a depth map.
_PICTURE_KEY = re.compile(
    "(image|img|im|picture|photo|rgb|coco)?_?(file)?_?(name|path|url|fn)?", re.IGNORECASE
)
_PIECE = 1 << 20
# A small gzip file can hold any amount, so past this it is measured before more is kept.
_UNMEASURED = 256 << 20


def check_size(path: Path, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(f"{path}: the file holds more than the limit of {MAX_FILE_BYTES:,} bytes")


def _measure_rest(path: Path, file: IO[bytes]) -> None:
    start = file.tell()
    while file.read(_PIECE):
        check_size(path, file.tell())
    file.seek(start)


def _read_bytes(path: Path) -> bytearray:
    data = bytearray()
    try:
        check_size(path, path.stat().st_size)
        with open_bytes(path) as file:
            while piece := file.read(_PIECE):
                data += piece
                check_size(path, len(data))
                if len(data) == _UNMEASURED and path.suffix.lower() == ".gz":
                    _measure_rest(path, file)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: the file cannot be read ({error})") from error
    return data


def decoder(shape: Any) -> Callable[[Any], Any]:
    """Decodes JSON as the given type; 2.0 and "2" pass for the number 2."""
    return msgspec.json.Decoder(shape, strict=False, dec_hook=lambda kind, text: kind(text)).decode


def _decode(data: bytearray, shape: Any) -> Any:
    try:
        return decoder(shape)(memoryview(data)[3 if data.startswith(codecs.BOM_UTF8) else 0 :])
    except msgspec.ValidationError:
        if shape is not Versioned and Versioned in getattr(shape, "__mro__", ()):
            _decode(data, Versioned)  # A later version would be the reason for another shape.
        raise
    except msgspec.DecodeError:
        # The standard parser gives a line and a column, and gets past the NaN that Python
        # writes, so that the image which has it can be named.
        return _decode(bytearray(msgspec.json.encode(json.loads(data, parse_constant=str))), shape)


def read_json(path: Path, shape: Any) -> Any:
    """A JSON file as the given type. Images typed `msgspec.Raw` are left to `decoder`, so
    that one bad image hides no other."""
    try:
        data = _read_bytes(path)
        try:
            return _decode(data, shape)
        except UnicodeError as error:
            raise InputError(f"{path}: save the file as UTF-8 ({error})") from error
        except BAD_JSON as error:
            raise InputError(f"{path}: {json_fault(error)}") from error
    except MemoryError:
        raise InputError(f"{path}: the file is too large for this machine's memory") from None


class _Key(str):
    """A key that equals no other, so that a dict keeps repeated ones."""

    __hash__, __eq__ = object.__hash__, object.__eq__


def read_images_by_id(path: Path) -> dict[str, msgspec.Raw]:
    """A JSON object of images. A parser would keep only the last of two with one id."""
    images: dict[str, msgspec.Raw] = {}
    for key, raw in read_json(path, dict[_Key, msgspec.Raw]).items():
        if images.setdefault(str(key), raw) is not raw:
            raise InputError(f"{path}: image {key!r}: the image id is repeated")
    return images


def stated_picture(raw: msgspec.Raw) -> str | None:
    """The file that an image's record names, under any of the keys that people use for it."""
    for key, value in msgspec.json.decode(raw, type=dict[str, msgspec.Raw]).items():
        name = msgspec.json.decode(value) if _PICTURE_KEY.fullmatch(key) else None
        if isinstance(name, str) and name.partition("?")[0].lower().endswith(PICTURE_SUFFIXES):
            return name
    return None


def stated_pictures(path: Path, images: list[msgspec.Raw]) -> list[str | None]:
    try:
        return list(map(stated_picture, images))
    except BAD_JSON as error:
        raise InputError(f"{path}: its list of images: {json_fault(error)}") from error


def raw_name(raw: msgspec.Raw, *keys: str) -> Any:
    """What to call an image whose record is malformed: the first of `keys` that it has."""
    text = bytes(raw).decode(errors="replace")
    try:
        fields = json.loads(text)
    except BAD_JSON:
        fields = None
    names = [fields.get(key) for key in keys] if isinstance(fields, dict) else []
    return next((name for name in names if isinstance(name, str | int)), text[:60])
