"""Predictions as JSON Lines, read and written one image at a time."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import cast

import msgspec

from mmsgg.errors import InputError
from mmsgg.graph.files import BAD_JSON, json_fault, open_bytes, replacing
from mmsgg.graph.limits import MAX_LINE_BYTES, MAX_LINES, MAX_PREDICTED_RELATIONS
from mmsgg.graph.records import SceneGraph
from mmsgg.graph.versions import Versioned

# Not strict, so that a position may be written 1.0, as array libraries do.
_decoder = msgspec.json.Decoder(SceneGraph, strict=False)
_encoder = msgspec.json.Encoder()


def read_predictions(path: str | Path) -> Iterator[tuple[int, SceneGraph]]:
    """Each line's number, from 1, and record. Only the shape of a record is checked here."""
    number = 1
    try:
        # Lines are longer than the default buffer, which makes them slow to put together.
        with io.BufferedReader(cast(io.RawIOBase, open_bytes(Path(path))), 1 << 18) as file:
            while line := file.readline(MAX_LINE_BYTES + 1):
                _check_size(number, line)
                if (line := line.removeprefix(codecs.BOM_UTF8)) and not line.isspace():
                    yield number, _decode(line)
                number += 1
    except EOFError:
        raise InputError(f"{path}, line {number}: the gzip file is cut off") from None
    except (InputError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{path}, line {number}: {error}") from None


def _check_size(number: int, line: bytes) -> None:
    if number > MAX_LINES:
        raise InputError(f"the file has more than the limit of {MAX_LINES:,} lines")
    if len(line) > MAX_LINE_BYTES:
        raise InputError(f"the line is longer than {MAX_LINE_BYTES >> 20} MB; write one per image")


def _decode(line: bytes) -> SceneGraph:
    try:
        if b'"format_version"' in line:  # Searching is many times faster than parsing twice.
            msgspec.json.decode(line, type=Versioned, strict=False)
        graph = _decoder.decode(line)
    except BAD_JSON as error:
        raise InputError(_cause(line, json_fault(error))) from None
    if graph.image_id is None and graph.file_name is None:
        raise InputError("the record has neither image_id nor file_name")
    if cause := graph.excess(MAX_PREDICTED_RELATIONS):
        raise InputError(cause)
    return graph


def _cause(line: bytes, message: str) -> str:
    """The decoder's message, with the likely reason before it."""
    if message.startswith(("it has format version", "the JSON is nested")):
        return message
    if line.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "the file is UTF-16; save it as UTF-8"
    if line.startswith(b"\x1f\x8b"):
        return "the file is gzipped, so its name must end in .gz"
    if re.search(r"Expected `str`, got `(int|float)` - at .*\.(label|predicate)`", message):
        return f"labels and predicates are names, not numbers ({message})"
    if found := re.search(rb'"(score|bbox)"\s*:\s*(?:\[[^]"]{0,200}?)?(NaN|-?Infinity)', line):
        return f"non-finite {found[1].decode()} {found[2].decode()} at byte {found.start(2)}"
    whole_file = line.lstrip().startswith(b"[") or line.strip() == b"{" or b'"images"' in line
    if whole_file or "trailing characters" in message:
        return "predictions are JSON Lines, one image's record on each line; GT comes before them"
    if "truncated" in message or not (line.endswith(b"\n") or "`" in message):
        return f"the line is cut off or damaged ({message})"
    return message


def prediction_line(graph: SceneGraph) -> bytes:
    return _encoder.encode(graph) + b"\n"


def write_lines(path: str | Path, lines: Iterable[bytes]) -> None:
    """Writes lines as they come. `path` changes only once all of them are written."""
    with replacing(Path(path)) as partial, open_bytes(partial, "wb") as file:
        file.writelines(lines)


def write_predictions(path: str | Path, graphs: Iterable[SceneGraph]) -> None:
    write_lines(path, map(prediction_line, graphs))
