"""The vocabulary of one call: where it comes from, and how it maps onto a model's own."""

from collections.abc import Collection, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from mmsgg.errors import InputError, suggestion
from mmsgg.graph import Vocabulary
from mmsgg.graph.records import composed
from mmsgg.inference.words import english

SHIPPED = Path(__file__).resolve().parents[2] / "builtin"
MAX_NAME = 200

#: A JSON file or a mapping with `entity_classes` and `predicate_classes`, a data set, or the name
#: of a shipped vocabulary.
VocabularySource = Vocabulary | Mapping[str, Any] | str | Path


class _Lists(msgspec.Struct):
    entity_classes: list[str]
    predicate_classes: list[str]
    stuff_classes: list[str] = []


def read_vocabulary(source: VocabularySource) -> Vocabulary:
    """A path that exists wins over a shipped name."""
    if isinstance(source, Vocabulary):
        return source
    if isinstance(source, Mapping):
        return _from_lists(source, "the vocabulary")
    path = Path(source)
    if not path.exists():
        names = sorted(each.stem for each in SHIPPED.glob("*.json"))
        if str(source).lower() not in names:
            hint = suggestion(str(source), names) or f"; those are {', '.join(names)}"
            raise InputError(f"{source}: no such file, data set or shipped vocabulary{hint}")
        return shipped(str(source).lower())
    from mmsgg import formats
    from mmsgg.formats.json_files import read_json

    if path.is_file() and path.suffix.lower() == ".json":
        content = read_json(path, Any)
        if not isinstance(content, dict) or "entity_classes" in content or "images" not in content:
            return _from_lists(content, str(path))
    return formats.read(path, formats.splits(path)[0] if path.is_dir() else None).vocabulary


@lru_cache
def shipped(name: str) -> Vocabulary:
    """One of the vocabularies in the package."""
    return _from_lists(msgspec.json.decode((SHIPPED / f"{name}.json").read_bytes()), name)


def _from_lists(content: Any, place: str) -> Vocabulary:
    try:
        lists = msgspec.convert(content, _Lists)
        classes = checked_names(lists.entity_classes, "class")
        predicates = checked_names(lists.predicate_classes, "predicate")
    except (msgspec.ValidationError, InputError) as error:
        raise InputError(f"{place}: {error}") from error
    stuff = tuple(name for name in map(composed, lists.stuff_classes) if name in classes)
    return Vocabulary(classes, predicates, stuff)


def checked_names(names: Collection[str], kind: str) -> tuple[str, ...]:
    """A user's names in their order, each once. One string is one name."""
    listed = tuple(dict.fromkeys(map(str, [names] if isinstance(names, str) else names)))
    if not listed:
        raise InputError(f"no {kind} is named")
    if cause := Vocabulary(listed, ()).fault():
        raise InputError(cause)
    for name in listed:
        if len(name) > MAX_NAME:
            raise InputError(f"the {kind} {name[:40]!r}... has more than {MAX_NAME} characters")
        if not (name.strip() and " ".join(name.split()).isprintable()):
            raise InputError(f"{name!r} cannot be the name of a {kind}")
    return tuple(dict.fromkeys(map(composed, listed)))


@lru_cache(maxsize=64)
def own_rows(names: tuple[str, ...], own: tuple[str, ...], inflected: bool = False) -> np.ndarray:
    """Each name's position in `own`, or -1. If `inflected`, "riding" also finds "ride"."""
    rows = {name: row for row, name in enumerate(own)}
    keys = {english.key(name): row for name, row in reversed(rows.items()) if inflected}
    keys.pop("", None)
    return np.array([rows.get(n, keys.get(english.key(n), -1) if keys else -1) for n in names])
