"""Which names the calibrator knows, and the lists of them that it learns to answer."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from mmsgg.graph import SceneGraph
from mmsgg.inference.words.text import embed

from .detection import Task
from .labels import Source, Things

COMMON_NAMES = 700
IN_PHOTOGRAPHS = 60  # What a box in the photographs counts for, beside a name in other labels.
# A label stands for the nearest default name above this cosine. Its line of things.txt comes first.
SAME_THING, SAME_LINE = 0.84, 0.12


def name_counts(weighted: Iterable[tuple[Source, int]]) -> Counter[str]:
    """How often each name has a box or, in a source without boxes, stands in a triplet."""
    counts: Counter = Counter()
    for source, weight in weighted:
        for name in source.names:
            counts[name] += weight
        for (subject, _, object_), count in () if source.names else source.triplets.items():
            counts[subject] += weight * count
            counts[object_] += weight * count
    return counts


def _boxed(graphs: Mapping[str, SceneGraph]) -> Counter[str]:
    return Counter(entity.label for graph in graphs.values() for entity in graph.entities)


def _commonest(counts: Counter[str], graphs: Mapping[str, SceneGraph]) -> list[str]:
    boxed = Counter({name: IN_PHOTOGRAPHS * count for name, count in _boxed(graphs).items()})
    return [name for name, _ in (counts + boxed).most_common()]


def reference_names(
    vrd: Sequence[str],
    graphs: Mapping[str, SceneGraph],
    counts: Counter[str],
    things: Things,
    sizes: Mapping[str, int],
) -> list[str]:
    """The anchors, which are VRD's names and the most often boxed. Then `things`, and the rest."""
    anchors = [*dict.fromkeys([*vrd, *(name for name, _ in _boxed(graphs).most_common())])]
    listed = (name for names in things.alike.values() for name in names)
    names = [*anchors[: sizes["num_anchors"]], *listed, *_commonest(counts, graphs)]
    return [*dict.fromkeys(names)][: sizes["num_references"]]


def exact_task(names: Sequence[str], graphs: Mapping[str, SceneGraph], repeats: int) -> Task:
    """Each box counts only under its own label."""
    return Task(names, graphs, {name: column for column, name in enumerate(names)}, repeats)


def open_tasks(
    graphs: Mapping[str, SceneGraph], counts: Counter[str], things: Things
) -> list[Task]:
    """A list full of synonyms, as data sets have, and the default one, where a man is a person."""
    labels, default = tuple(_boxed(graphs)), things.default
    cosines = embed(labels) @ embed(tuple(default)).T
    for row, label in enumerate(labels):
        line = {name for names in things.alike.values() if label in names for name in names}
        cosines[row] += [SAME_LINE * (name in line) for name in default]
    nearest = zip(labels, cosines, strict=True)
    columns = {label: int(row.argmax()) for label, row in nearest if row.max() > SAME_THING}
    columns |= dict.fromkeys(things.alike["person"], default.index("person"))
    common = _commonest(counts, graphs)[:COMMON_NAMES]
    return [exact_task(common, graphs, repeats=2), Task(default, graphs, columns)]
