"""What `mmsgg convert` gives a method's converter and needs from it, and tools for renaming."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from torch import Tensor

from mmsgg.errors import InputError, suggestion
from mmsgg.formats.json_files import read_json
from mmsgg.graph import Vocabulary

VOCABULARIES = Path(__file__).parents[2] / "builtin"


@dataclass
class Release:
    """`content` is the whole checkpoint, and `weights` its state dict, on the CPU.

    `name` is what messages call it: the path that the user gave, then any path inside that.
    """

    path: Path
    name: str
    content: dict
    weights: dict[str, Tensor]

    def side_file(self, name: str, up: int = 0) -> dict | None:
        """The nearest JSON file of that name, beside the checkpoint or at most `up` folders up."""
        for folder in self.path.absolute().parents[: up + 1]:
            if (folder / name).is_file():
                return read_json(folder / name, dict)
        return None


class Converter(ABC):
    """Reads one method's released files. Register it in `TASK_UTILS`.

    Args:
        vocabulary: the name of a file in `VOCABULARIES`, or None if only the data has the names.
    """

    #: What messages call these files, as in "SGTR".
    title: str

    def __init__(self, vocabulary: str | None = None) -> None:
        self.vocabulary = vocabulary

    @staticmethod
    @abstractmethod
    def sizes(weights: Mapping[str, Tensor]) -> tuple[int, int | None] | None:
        """The numbers of classes and of predicates, or None if these are not this method's
        weights. A detector alone has None for its predicates."""

    def settings(self, release: Release) -> dict[str, Any]:
        """Dotted config keys, with the values that the release states for them."""
        return {}

    def names(self, release: Release) -> tuple[Vocabulary, list[int]]:
        """The vocabulary, and each predicate's training count: all 1 where none is published."""
        if self.vocabulary is None:
            raise InputError(f"{release.name} does not name its classes; pass --data DIR")
        known = {path.stem: path for path in VOCABULARIES.glob("*.json")}
        if self.vocabulary not in known:
            hint = suggestion(self.vocabulary, known)
            raise InputError(f"converter.vocabulary: none is named {self.vocabulary!r}{hint}")
        stored = msgspec.json.decode(known[self.vocabulary].read_bytes())
        names = Vocabulary(tuple(stored["entity_classes"]), tuple(stored["predicate_classes"]))
        return names, stored.get("predicate_counts", [1] * len(names.predicates))

    @abstractmethod
    def weights(self, release: Release, model: Any) -> dict[str, Tensor]:
        """The whole state dict of `model`, which was built from the config.

        Leave out only what is known to be unused. A tensor that keeps its released name is
        reported as extra, and a KeyError as a tensor that the file lacks.
        """


def renamed(weights: Mapping[str, Tensor], rules: Iterable[tuple[str, str]]) -> dict[str, Tensor]:
    """Applies each (pattern, replacement) to the result of the last.

    Tensors that end up with one name are copies of a shared one, and must be equal.
    """
    compiled = [(re.compile(pattern), replacement) for pattern, replacement in rules]
    converted: dict[str, Tensor] = {}
    sources: dict[str, str] = {}
    for source, tensor in weights.items():
        name = source
        for pattern, replacement in compiled:
            name = pattern.sub(replacement, name)
        if name in converted and not tensor.equal(converted[name]):
            raise InputError(f"its tensors {sources[name]} and {source} differ, but should be one")
        converted[name], sources[name] = tensor, source
    return converted


def without(weights: Mapping[str, Tensor], unused: Iterable[str]) -> dict[str, Tensor]:
    """The weights whose names start with none of the patterns."""
    patterns = list(unused)
    return {
        name: tensor
        for name, tensor in weights.items()
        if not any(re.match(pattern, name) for pattern in patterns)
    }
