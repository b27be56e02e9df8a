"""The header that model files, checkpoints and ONNX files share. Reading it needs no torch.

It holds `format_version` and, each as JSON, `config` (the model and its image pipeline),
`vocabulary`, `predicate_counts` and, in newer files, `learnt_from`. The config is checked as data
before anything is built from it.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import msgspec

from mmsgg.errors import InputError
from mmsgg.graph import Annotations, Vocabulary
from mmsgg.graph.versions import check_version
from mmsgg.modelfile.limits import MAX_CONFIG_BYTES, check_number

FORMAT_VERSION = 1
TUPLE = "__tuple__"  # mmdet tells lists from tuples, and JSON does not.
MAX_DEPTH = 32
# These say where starting weights come from, so a trained model has no use for them.
STARTING_KEYS = {"init_cfg", "pretrained"}
FORBIDDEN_KEYS = {*STARTING_KEYS, "custom_imports", "teacher_config", "backend_args", "_base_"}
_Count = Annotated[int, msgspec.Meta(ge=0, lt=2**53)]


@dataclass
class Header:
    """What the file at `path` says about its model.

    `learnt_from` names the data that it, and any model that it started from, was trained on.
    """

    path: Path
    config: Any
    vocabulary: Vocabulary
    predicate_counts: list[int]
    learnt_from: tuple[str, ...] = field(default=(), kw_only=True)

    @contextmanager
    def naming_faults(self, what: str) -> Iterator[None]:
        """Blames the file for a failure in the block. Given wrong arguments, a component may
        raise anything."""
        try:
            yield
        except Exception as error:
            cause = str(error) or type(error).__name__
            raise InputError(f"{self.path}: its config {what}: {cause}") from error

    def metadata(self) -> dict[str, str]:
        """The header as a file stores it."""
        parts = {
            "format_version": FORMAT_VERSION,
            "config": to_stored(self.config),
            "vocabulary": self.vocabulary,
            "predicate_counts": self.predicate_counts,
            "learnt_from": self.learnt_from,
        }
        return {name: msgspec.json.encode(part).decode() for name, part in parts.items()}


@contextmanager
def naming_file(path: Path, *damage: type[Exception]) -> Iterator[None]:
    """Names the file in the errors of reading it. `damage` is what its reader raises."""
    damage += msgspec.MsgspecError, RecursionError
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except damage as error:
        raise InputError(f"{path} is damaged, or is not a model file: {error}") from error


def read_header(path: Path, metadata: Mapping[str, str]) -> Header:
    """The checked header. Call this within `naming_file`."""

    def part(name: str, kind: Any) -> Any:
        if name not in metadata:
            raise InputError(f"it was not saved by mmsgg: its header has no {name!r}")
        return msgspec.json.decode(metadata[name], type=kind)

    check_version(part("format_version", int), FORMAT_VERSION)
    if len(metadata.get("config", "")) > MAX_CONFIG_BYTES:
        raise InputError(f"its config is longer than the limit of {MAX_CONFIG_BYTES:,} bytes")
    config = from_stored(part("config", dict))
    kinds = [type(config.get(name)) for name in ("model", "pipeline") if isinstance(config, dict)]
    if kinds != [dict, list]:
        raise InputError("its config needs a model and a pipeline")
    vocabulary, counts = part("vocabulary", Vocabulary), part("predicate_counts", list[_Count])
    if cause := vocabulary.fault():
        raise InputError(cause)
    if len(counts) != len(vocabulary.predicates):
        raise InputError("its predicate counts do not fit its vocabulary")
    learnt_from = part("learnt_from", tuple[str, ...]) if "learnt_from" in metadata else ()
    return Header(path, config, vocabulary, counts, learnt_from=learnt_from)


def check_unseen(learnt_from: Sequence[str], truths: Annotations) -> None:
    """Refuses to score a model on a benchmark's held-out split that it has learnt from."""
    if truths.published and truths.title in learnt_from and not truths.title.endswith(" train"):
        raise InputError(
            f"{truths.path}: the model, or one that it started from, learnt from {truths.title}, "
            "so a score on it would mean nothing"
        )


def to_stored(value: Any) -> Any:
    """A config as JSON data, without the keys that name starting weights."""
    if isinstance(value, dict):
        return {key: to_stored(part) for key, part in value.items() if key not in STARTING_KEYS}
    if isinstance(value, list | tuple):
        parts = [to_stored(part) for part in value]
        return {TUPLE: parts} if isinstance(value, tuple) else parts
    return value


def from_stored(value: Any, place: str = "config", depth: int = 0) -> Any:
    """The config that `to_stored` was given. Refuses what could run code, read a file or
    fill the memory."""
    if depth > MAX_DEPTH:
        raise InputError(f"{place} is nested more than {MAX_DEPTH} deep")
    if isinstance(value, list):
        return [from_stored(part, f"{place}.{i}", depth + 1) for i, part in enumerate(value)]
    if not isinstance(value, dict):
        # A component could turn a list of pairs into a dict, whose keys would go unchecked.
        if value in (*FORBIDDEN_KEYS, "type", "_scope_"):
            raise InputError(f"{place} has the key {value!r} as a value, so it is refused")
        if isinstance(value, int | float):
            check_number(value, place)
        return value
    if isinstance(value.get(TUPLE), list):
        return tuple(from_stored(value[TUPLE], place, depth + 1))
    for key, part in value.items():
        _check_entry(key, part, f"{place}.{key}")
    return {key: from_stored(part, f"{place}.{key}", depth + 1) for key, part in value.items()}


def _check_entry(key: str, value: Any, place: str) -> None:
    if key in FORBIDDEN_KEYS:
        raise InputError(f"{place} could import a module or read a file, so it is refused")
    if key == "_scope_" and value not in ("mmsgg", "mmdet", "mmengine"):
        raise InputError(f"{place} names the unknown scope {value!r}")
