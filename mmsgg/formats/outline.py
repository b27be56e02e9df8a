"""A first look at a file: enough to tell its format, whatever its name is."""

import json
import re
import zlib
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path

from msgspec import Raw

from mmsgg.errors import InputError
from mmsgg.formats.json_files import read_json
from mmsgg.graph.files import BAD_JSON, open_bytes

KINDS = {
    "object": "a JSON object",
    "list": "a JSON list",
    "lines": "JSON Lines",
    "hdf5": "an HDF5 file",
    "yaml": "YAML",
    "text": "text",
    "binary": "a binary file",
}
_HEAD_BYTES = 1 << 18
_HDF5 = b"\x89HDF\r\n\x1a\n"
_KEY = re.compile(r'"([A-Za-z_]{1,40})"\s*:')
_SHOWN_KEYS = 8


class Outline:
    """A file's `kind`, one of `KINDS`, and the keys in it. Those of plain text are its words."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with open_bytes(path) as file:
                head = file.read(_HEAD_BYTES)
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"{path}: the file cannot be read ({error})") from error
        text = head.decode(json.detect_encoding(head), errors="replace").lstrip()
        self.kind = "hdf5" if head.startswith(_HDF5) else _kind(suffix(path), text)
        if self.kind in ("text", "yaml"):
            self._early = dict.fromkeys(re.findall(r"\w+", text.lower()))
        else:
            self._early = dict.fromkeys(_KEY.findall(text))

    @cached_property
    def _parts(self) -> dict[str, list[str]]:
        """An object's own keys, each with the keys near the start of its value."""
        if self.kind != "object":
            return {}
        parts = read_json(self.path, dict[str, Raw])
        # An object with many keys holds images by id, and the file's start shows what they are.
        return {
            key: _KEY.findall(bytes(memoryview(raw)[:_HEAD_BYTES]).decode(errors="replace"))
            for key, raw in list(parts.items())[:100]
        }

    @property
    def keys(self) -> list[str]:
        """An object's own keys; for another kind, those near the file's start."""
        return list(self._parts or self._early)

    def lacks(self, keys: str) -> list[str]:
        """Which of the space-separated keys it does not have. Raises for malformed JSON."""
        missing = [key for key in keys.split() if key not in self._early]
        if not missing:
            return []
        later = set(self._parts).union(*self._parts.values())
        return [key for key in missing if key not in later]

    def has(self, kind: str, keys: str) -> bool:
        return kind == self.kind and not self.lacks(keys)

    def __str__(self) -> str:
        if self.kind == "list" and not self._early:
            read_json(self.path, Raw)  # It may have no keys because it is malformed.
        keys = self.keys if self.kind in ("object", "list", "lines") else []
        shown = [key[:40] for key in keys[:_SHOWN_KEYS]] + ["..."] * (len(keys) > _SHOWN_KEYS)
        return KINDS[self.kind] + (f" with the keys {', '.join(shown)}" if keys else "")


def suffix(path: Path) -> str:
    """The suffix in lower case, before any .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _kind(suffix: str, text: str) -> str:
    if text.startswith("["):
        return "list"
    if text.startswith("{"):
        first, _, rest = text.partition("\n")
        with suppress(*BAD_JSON):
            if suffix == ".jsonl" or (rest.lstrip().startswith("{") and json.loads(first)):
                return "lines"
        return "object"
    if suffix == ".json":
        return "object"  # Parsing it will say what is wrong with it, and where.
    return "yaml" if suffix in (".yaml", ".yml") else "binary" if "\0" in text else "text"


def outline(path: Path) -> Outline:
    """Remembers those of large files, since a run opens its data set several times."""
    status = path.stat()
    if status.st_size < _HEAD_BYTES:
        return Outline(path)
    return _remembered(path.absolute(), path, status.st_size, status.st_mtime_ns)


@lru_cache(maxsize=32)
def _remembered(place: Path, path: Path, size: int, changed: int) -> Outline:
    return Outline(path)
