"""A prediction above its ground truth, marked as the evaluator judges it."""

import numpy as np
from msgspec.structs import replace
from PIL import Image

from mmsgg.evaluation import relation_hits
from mmsgg.graph import SceneGraph
from mmsgg.graph.exports import ranked
from mmsgg.visualization import draw_graph

DRAWN_K = 20


def draw_comparison(
    picture: np.ndarray,
    prediction: SceneGraph,
    truth: SceneGraph,
    protocol: str = "vg",
    k: int = DRAWN_K,
) -> Image.Image:
    """Draws the triplets that count for R@k, and which true ones they find and miss."""
    hits = relation_hits(truth, prediction, protocol, k)
    leaders: dict[tuple[int, int], int] = {}
    for i in ranked(prediction):
        leaders.setdefault((prediction.relations[i].subject, prediction.relations[i].object), i)
    # Open Images lets a pair's second predicate hit as well.
    shown = list(dict.fromkeys([*(i for i, _ in hits), *leaders.values()]))[:k]
    listed = replace(prediction, relations=[prediction.relations[i] for i in shown])
    marks = [(shown.index(i), j) for i, j in hits]
    return draw_graph(picture, _related(listed), truth=truth, hits=marks, max_relations=k)


def _related(graph: SceneGraph) -> SceneGraph:
    """Without the entities that no relation uses, of which a detector has about a hundred."""
    used = list(dict.fromkeys(end for r in graph.relations for end in (r.subject, r.object)))
    relations = [
        replace(r, subject=used.index(r.subject), object=used.index(r.object))
        for r in graph.relations
    ]
    entities = [graph.entities[i] for i in used] or graph.entities
    return replace(graph, entities=entities, relations=relations)
