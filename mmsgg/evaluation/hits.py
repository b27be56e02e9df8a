"""Hits and misses of one image, for pictures of them."""

from mmsgg.evaluation.arrays import Labels
from mmsgg.evaluation.matching import Scene
from mmsgg.evaluation.protocols import find_protocol
from mmsgg.graph import SceneGraph, Vocabulary


def relation_hits(
    truth: SceneGraph, prediction: SceneGraph, protocol: str = "vg", k: int | None = None
) -> list[tuple[int, int]]:
    """The (predicted, true) positions in `relations` of every hit, by falling score.

    With `k`, only the relations that count for the protocol's R@k can hit; without, all can.
    """
    graphs = (truth, prediction)
    vocabulary = Vocabulary(
        tuple({e.label for graph in graphs for e in graph.entities}),
        tuple({r.predicate for graph in graphs for r in graph.relations}),
    )
    scene = Scene(truth, prediction, Labels(vocabulary), find_protocol(protocol))
    listed = scene.unconstrained() if k is None else scene.recall_list()[:k]
    predicted, true = scene.hits(listed).T.nonzero()
    positions = scene.prediction.positions[listed[predicted]], scene.truth.positions[true]
    return list(zip(positions[0].tolist(), positions[1].tolist(), strict=True))
