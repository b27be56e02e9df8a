"""Reads the splits of a data set, in any format, into checked records."""

from collections.abc import Iterable, Iterator
from hashlib import blake2b
from pathlib import Path

import numpy as np

from mmsgg.errors import InputError
from mmsgg.formats import gqa, placeholders
from mmsgg.formats.base import WHOLE, Problem, Split, names_in_use
from mmsgg.formats.checks import Checker, check_class_lists, check_masks, refuse, sound_records
from mmsgg.formats.filters import Filters, Names, drop_names
from mmsgg.formats.recognition import locate
from mmsgg.graph import Annotations, SceneGraph, Vocabulary

HOLDOUT = 0.1


class Source:
    """An annotation file or a data set folder. `files` has the splits that are really stored.

    With `boxes_only`, entities need no label (they get "") and images no relations.
    """

    def __init__(self, path: str | Path, boxes_only: bool = False) -> None:
        self.path = Path(path).expanduser()
        self.reader, self._layout, self.files = locate(self.path, boxes_only)
        self.lacks_held_out = self.path.is_dir() and list(self.files) == ["train"]
        self.splits = ["train", "val"] if self.lacks_held_out else list(self.files)
        self._in_use: Vocabulary | None = None

    def choose(self, split: str | None) -> str:
        """The stored split that a request means."""
        names = list(self.files)
        if len(names) == 1 and (split is None or names == [WHOLE]):
            return names[0]
        if split not in names:
            wanted = "choose a split" if split is None else f"there is no {split!r} split"
            raise InputError(f"{self.path}: {wanted}; it has {', '.join(names)}")
        return split

    def chosen(self, split: str | None) -> list[str]:
        """The same, where no request means every split."""
        return list(self.files) if split is None else [self.choose(split)]

    def benchmark_filters(self, split: str | None) -> Filters:
        """What this format's benchmark, and so its shipped config, leaves out of a split."""
        more = self.reader.training_filters if split == "train" else {}
        return Filters.of({**self.reader.filters, **more})

    def load(self, split: str) -> Split:
        """A stored split, unchecked, with no placeholder in its vocabulary."""
        loaded = self.reader.load(self._layout, split)
        classes, predicates = self._placeholders(loaded)
        if classes or predicates:
            loaded.vocabulary = placeholders.without(loaded.vocabulary, classes, predicates)
            if loaded.declared:
                loaded.declared = placeholders.without(loaded.declared, classes, predicates)
            if not self.reader.by_name:
                # The checks refuse any other: a background's id means that the ids are shifted.
                classes, predicates = set(), set(filter(placeholders.says_unrelated, predicates))
            loaded.records = _dropping(loaded.records, classes, predicates)
        return loaded

    def _placeholders(self, loaded: Split) -> Names:
        names, parents = loaded.vocabulary, loaded.parents

        def among(listed: Iterable[str], predicate: bool) -> set[str]:
            sure = {name for name in listed if placeholders.is_placeholder(name, predicate)}
            if loaded.inferred or self._layout.boxes_only:
                return sure
            doubtful = {*filter(placeholders.may_be_placeholder, listed)} - sure
            if doubtful := doubtful.union(() if predicate else parents):
                used = self._names_in_use()
                doubtful.difference_update(used.predicates if predicate else used.entities)
            return sure | doubtful

        return among(names.entities, False), among(names.predicates, True)

    def _names_in_use(self) -> Vocabulary:
        if self._in_use is None:
            loads = (self.reader.load(self._layout, split) for split in self._layout.files)
            self._in_use = names_in_use(graph for loaded in loads for graph in loaded.records)
        return self._in_use

    def _rare_names(self, filters: Filters | None) -> Names | None:
        """Counted on the training split, so that all splits keep the same names."""
        if not (filters and (filters.top_classes or filters.top_predicates)):
            return None
        loaded = self.load(next(iter(self._layout.files)))
        return filters.rare_names(loaded.vocabulary, sound_records(loaded, []))

    def scan(
        self, split: str, filters: Filters | None = None, vocabulary: Vocabulary | None = None
    ) -> tuple[Annotations, list[Problem], list[str]]:
        """A stored split's usable images, the faults of the others, and every key before
        filtering."""
        rare = self._rare_names(filters)
        loaded, problems, keys = self.load(split), list[Problem](), []
        if filters:
            filters.check_names(loaded.path, _droppable(loaded.vocabulary, vocabulary))
        kept = placeholders.without(loaded.vocabulary, *rare) if rare else loaded.vocabulary
        other = vocabulary is not None and vocabulary != kept
        checker = Checker(vocabulary, "the model's vocabulary") if vocabulary and other else None

        def graphs() -> Iterator[SceneGraph]:
            for graph in sound_records(loaded, problems):
                keys.append(graph.key)
                if filters and not filters.apply(graph, loaded.pictures, rare):
                    continue
                if checker and (causes := list(checker.faults(graph))):
                    problems.extend(Problem(str(loaded.path), graph.key, c) for c in causes)
                else:
                    yield graph

        names, finish = vocabulary or kept, loaded.finish or check_masks
        annotations = Annotations(
            names, graphs(), loaded.path, loaded.pictures, finish, loaded.mask_file
        )
        annotations.listed = loaded.listed
        annotations.published = self.reader.is_published(loaded.vocabulary)
        annotations.title = self.title(split, annotations.published)
        return annotations, problems, keys

    def title(self, split: str, published: bool) -> str:
        name = self.reader.name if published else self.path.resolve().name
        return name if split == WHOLE else f"{name} {split}"

    def read(self, split: str, filters: Filters | None = None) -> Annotations:
        """A stored split, whole, if it has no fault."""
        annotations, problems, _ = self.scan(split, filters)
        refuse(problems)
        return annotations


def _dropping(
    records: Iterable[SceneGraph | Problem], classes: set[str], predicates: set[str]
) -> Iterator[SceneGraph | Problem]:
    for graph in records:
        if isinstance(graph, SceneGraph):
            # A relation whose end is out of range must stay, for the checks to find.
            ends = (end for r in graph.relations for end in (r.subject, r.object))
            if all(0 <= end < len(graph.entities) for end in ends):
                drop_names(graph, classes, predicates)
        yield graph


def _droppable(own: Vocabulary, given: Vocabulary | None) -> list[str]:
    """The predicates that a filter may name. GQA's config also serves data that lacks its two."""
    return [*own.predicates, *(given.predicates if given else ()), *gqa.SIDES]


def _held_out(path: Path, keys: list[str], share: float) -> set[str]:
    """The images whose ids hash lowest, so that neither the order of the file nor the run's
    seed moves an image from one side to the other."""
    if not 0 < share < 1:
        raise InputError(f"holdout must be between 0 and 1, not {share}")
    if len(keys) < 2:
        raise InputError(f"{path}: too few images to hold one out; add a validation split")
    count = min(max(1, round(share * len(keys))), len(keys) - 1)
    return set(sorted(keys, key=lambda key: blake2b(key.encode()).digest())[:count])


def splits(path: str | Path) -> list[str]:
    """The splits that `read` can give. A folder with training labels alone also has "val"."""
    return Source(path).splits


def read(
    path: str | Path,
    split: str | None = None,
    *,
    filters: Filters | None = None,
    vocabulary: Vocabulary | None = None,
    holdout: float | None = None,
) -> Annotations:
    """The checked labels of one split; `split` may be left out where only one is stored.

    `vocabulary` replaces the data's own, and must have every name in use. `holdout` is a share
    of the training images that stands in for "val" and is left out of "train".
    """
    source = Source(path)
    if vocabulary:
        check_class_lists("the given vocabulary", vocabulary := vocabulary.composed())
    if holdout is None and source.lacks_held_out:
        holdout = HOLDOUT
    share = holdout if split in ("train", "val") else None
    stored = source.choose(split if share is None else "train")
    annotations, problems, keys = source.scan(stored, filters, vocabulary)
    refuse(problems)
    if share is None:
        return annotations
    annotations.title = source.title(str(split), annotations.published)
    held = _held_out(annotations.path, keys, share)
    is_held = np.array([annotations.key(i) in held for i in range(len(annotations))], bool)
    return annotations.subset(is_held == (split == "val"))
