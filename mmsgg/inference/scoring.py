"""A model's predictions for a labelled data set, as `mmsgg test` would score them."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from mmsgg.errors import InputError
from mmsgg.graph import Annotations, SceneGraph
from mmsgg.inference.given import Given
from mmsgg.inference.inputs import Source
from mmsgg.inference.selection import Selection
from mmsgg.modelfile.header import check_unseen

if TYPE_CHECKING:
    from mmsgg.inference.inferencer import SceneGraphInferencer


class _TrueBoxes(Given):
    """Boxes that a reader has checked. Benchmarks have some with no area, which still count."""

    def checked_boxes(self, width: int, height: int) -> np.ndarray:
        return np.array(self.boxes, float).reshape(-1, 4)


def true_images(truths: Annotations) -> list[Source]:
    """The images under their true ids. A missing one is refused before any is predicted."""
    paths = [truths.picture_path(i) for i in range(len(truths))]
    if missing := [path for i, path in enumerate(paths) if not truths.has_picture(i)]:
        raise InputError(
            f"{truths.path}: {len(missing):,} of its {len(paths):,} images are missing, "
            f"such as {missing[0]}"
        )
    return [Source(truths.key(i), str(path)) for i, path in enumerate(paths)]


def predict_truths(
    infer: "SceneGraphInferencer", truths: Annotations, images: Sequence[Source], task: str
) -> Iterator[SceneGraph]:
    """Each image's full list of triplets, among the names that the ground truth has."""
    own, true = infer.vocabulary, truths.vocabulary
    check_unseen(infer.backend.header.learnt_from, truths)
    if infer.capabilities.open_vocabulary:
        selection = Selection(vocabulary=true, full=True)
    else:
        classes = _shared(own.entities, true.entities, "classes", truths)
        predicates = _shared(own.predicates, true.predicates, "predicates", truths)
        selection = Selection(classes=classes, predicates=predicates, full=True)
    given = None if task == "sgdet" else (_given(truths, i, task) for i in range(len(truths)))
    for graph in infer.stream(images, selection, given):
        yield _within(graph, set(true.entities))


def _shared(own: Sequence[str], true: Sequence[str], kind: str, truths: Annotations) -> list[str]:
    if not (shared := sorted(set(own) & set(true))):
        raise InputError(f"{truths.path}: the model has none of its {kind}, such as {true[0]!r}")
    return shared


def _given(truths: Annotations, index: int, task: str) -> Given:
    entities = truths.graph(index, masks=False).entities
    labels = [entity.label for entity in entities] if task == "predcls" else None
    return _TrueBoxes([entity.bbox for entity in entities], labels)


def _within(graph: SceneGraph, classes: set[str]) -> SceneGraph:
    """Drops the entities of other classes, which the filter has left without relations."""
    graph = graph.keeping(i for i, entity in enumerate(graph.entities) if entity.label in classes)
    graph.segments = graph.segments and [s for s in graph.segments if s.label in classes]
    graph.cut = False  # Nothing that could be scored was left out.
    return graph
