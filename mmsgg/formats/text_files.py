"""The one place where labels in plain text or in a table are read."""

import codecs
import csv
import io
import zlib
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path

from mmsgg.errors import InputError
from mmsgg.formats.json_files import check_size
from mmsgg.graph.files import open_bytes
from mmsgg.graph.limits import MAX_LINE_BYTES

_DELIMITERS = ",;\t|"
# A title and empty rows may stand above a header.
_FIRST_LINES = 20


def lines(path: Path) -> Iterator[str]:
    """The lines of a file in UTF-8, or in the UTF-16 that Excel calls Unicode text."""
    try:
        check_size(path, path.stat().st_size)
        with open_bytes(path) as file:
            wide, size = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), 0
            file.seek(0)
            with io.TextIOWrapper(file, "utf-16" if wide else "utf-8-sig", newline="") as text:
                while line := text.readline(MAX_LINE_BYTES):
                    check_size(path, size := size + len(line))
                    yield line
    except UnicodeError as error:
        raise InputError(f"{path}: save the file as UTF-8 ({error})") from error
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: the file cannot be read ({error})") from error


def rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    """The number and the fields of each line that has any."""
    text = lines(path)
    first = list(islice(text, _FIRST_LINES))
    # Not csv.Sniffer, which takes the commas of "0,25;0,5" for delimiters.
    delimiter = max(
        _DELIMITERS, key=lambda d: (sum(d in s for s in first), "".join(first).count(d))
    )
    reader = csv.reader(chain(first, text), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            if "\0" in (joined := "".join(row)):
                raise csv.Error("it has a NUL byte")
            if joined.strip():
                yield reader.line_num, [field.strip() for field in row]
    except csv.Error as error:
        raise InputError(f"{path}: line {reader.line_num}: {error}") from error


def columns(path: Path, names: Sequence[str]) -> Iterator[tuple[str, ...]]:
    """The named fields, row by row. The header may have any order and letter case."""
    table, wanted, header = rows(path), [name.lower() for name in names], list[str]()
    for _, row in islice(table, _FIRST_LINES):
        header = [name.lower().replace(" ", "").replace("_", "") for name in row]
        if set(header) & set(wanted):
            break
    for name in names:
        if (count := header.count(name.lower())) != 1:
            raise InputError(f"{path}: the header has {count or 'no'} columns named {name!r}")
    pick, last = itemgetter(*map(header.index, wanted)), max(map(header.index, wanted))
    for number, row in table:
        if len(row) <= last or any(row[len(header) :]):
            raise InputError(f"{path}: line {number} has {len(row)} fields, not {len(header)}")
        if row[last].lower() != header[last]:  # Files that were joined repeat the header.
            yield pick(row)
