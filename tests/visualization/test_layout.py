from itertools import combinations

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from mmsgg.visualization.layout import lay_out
from mmsgg.visualization.photograph import place_tags

SIZES = st.tuples(st.integers(20, 200), st.integers(20, 60))


def overlap(a, b):
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]


def touches(point, box, margin=1e-6):
    return np.all((point >= np.subtract(box[:2], margin)) & (point <= np.add(box[2:], margin)), -1)


@st.composite
def graphs(draw):
    nodes = draw(st.lists(SIZES, min_size=1, max_size=10))
    count = draw(st.integers(0, min(25, len(nodes) ** 2)))
    pairs = [(a, b) for a in range(len(nodes)) for b in range(len(nodes))]
    return nodes, draw(st.permutations(pairs))[:count], [draw(SIZES) for _ in range(count)]


@settings(derandomize=True, deadline=None, max_examples=80)
@given(graphs())
def test_nothing_overlaps_and_edges_join_their_own_nodes_and_label(graph):
    layout = lay_out(*graph)
    boxes = layout.nodes + layout.labels
    assert not any(overlap(a, b) for a, b in combinations(boxes, 2))
    page = (0, 0, layout.width, layout.height)
    assert touches(np.concatenate([np.reshape(boxes, (-1, 2)), *layout.paths]), page).all()
    for i, ((a, b), path) in enumerate(zip(graph[1], layout.paths, strict=True)):
        assert touches(path[0], boxes[a]) and touches(path[-1], boxes[b])
        points = np.linspace(path[:-1], path[1:], 12)
        met = {j for j, box in enumerate(boxes) if touches(points, box).any()}
        assert met == {a, b, len(layout.nodes) + i}


def test_a_chain_reads_left_to_right():
    layout = lay_out([(50, 28)] * 3, [(2, 0), (0, 1)], [(30, 20)] * 2)
    assert layout.nodes[2][0] < layout.nodes[0][0] < layout.nodes[1][0]


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.tuples(*[st.sampled_from([0, 3, 200, 440])] * 4), min_size=20, max_size=30))
def test_tags_of_crowded_boxes_stay_apart_and_in_the_picture(corners):
    boxes = [np.sort(np.reshape(box, (2, 2)), axis=0) for box in corners]
    tags = place_tags(boxes, [80] * len(boxes), np.array([440, 440]))
    assert not any(overlap(a.ravel(), b.ravel()) for a, b in combinations(tags, 2))
    assert touches(tags, (0, 0, 440, 440)).all()
