"""Adds the relations that a trained model is sure of to a data set's training labels."""

from collections.abc import Iterable, Iterator
from statistics import median

from mmsgg.errors import InputError
from mmsgg.evaluation.arrays import Labels
from mmsgg.evaluation.matching import Scene
from mmsgg.evaluation.protocols import find_protocol
from mmsgg.graph import Annotations, Relation, SceneGraph

#: The model's score for each (subject, object, predicate) between an image's labelled entities.
Scores = dict[tuple[int, int, str], float]


def pseudo_label(
    labels: Annotations, predictions: Iterable[SceneGraph], threshold: float | None = None
) -> tuple[Annotations, float]:
    """The labels with more relations among the same entities, and the threshold that chose them.

    Args:
        predictions: for any of the images, in any order.
        threshold: the least score of a new relation. By default it is the median score of the
            labelled relations that the model finds, since each model has a scale of its own.
    """
    rows = {labels.key(row): row for row in range(len(labels))}
    names, scores, of_labelled = Labels(labels.vocabulary), dict[int, Scores](), []
    for prediction in predictions:
        if (row := rows.get(prediction.key)) is not None:
            truth = labels[row]
            try:
                scores[row] = _scores_between(truth, prediction, names)
            except InputError as error:
                raise InputError(f"the prediction for image {truth.key!r}: {error}") from error
            # What is left is not labelled.
            found = [scores[row].pop(_triplet(each), None) for each in truth.relations]
            of_labelled += [score for score in found if score is not None]
    if not of_labelled:
        raise InputError(f"{labels.path}: the predictions find none of its training relations")
    least = median(of_labelled) if threshold is None else threshold

    def graphs() -> Iterator[SceneGraph]:
        for row, graph in enumerate(labels):
            graph.relations += [Relation(*t) for t, s in scores.get(row, {}).items() if s >= least]
            yield graph

    return Annotations(labels.vocabulary, graphs(), labels.path, labels.pictures), least


def _scores_between(truth: SceneGraph, prediction: SceneGraph, names: Labels) -> Scores:
    """Each predicted entity stands for the labelled one of its class that it overlaps most, if the
    evaluator counts that one as found."""
    if not truth.entities or not prediction.relations:
        return {}
    masked = all(entity.mask for entity in (*truth.entities, *prediction.entities))
    scene = Scene(truth, prediction, names, find_protocol("psg" if masked else "vg"))
    overlaps = scene.iou * scene.found
    overlaps[[entity.crowd for entity in truth.entities]] = 0
    stands_for = {
        column: int(overlaps[:, column].argmax()) for column in overlaps.any(0).nonzero()[0]
    }
    scores: Scores = {}
    for relation in prediction.relations:
        subject, object_ = stands_for.get(relation.subject), stands_for.get(relation.object)
        if subject is not None and object_ is not None and subject != object_:
            triplet = subject, object_, relation.predicate
            scores[triplet] = max(relation.score or 0.0, scores.get(triplet, 0.0))
    return scores


def _triplet(relation: Relation) -> tuple[int, int, str]:
    return relation.subject, relation.object, relation.predicate
