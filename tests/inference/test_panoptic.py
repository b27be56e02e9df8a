import numpy as np
import pytest

from mmsgg.graph.arrays import Columns
from mmsgg.inference.panoptic import PanopticRule, with_masks


def test_stuff_merges_things_do_not_and_hidden_entities_go():
    logits = np.full((5, 1, 8), -9.0)
    for row, cells in enumerate([[0, 1], [2], [3, 4], [5], [0, 1, 7]]):
        logits[row, 0, cells] = 9
    entities = Columns(
        labels=np.array([0, 0, 1, 1, 0]), scores=np.array([0.99, 0.98, 0.9, 0.95, 0.85])
    )
    segments = PanopticRule(stuff={1}).segments(entities, logits, (1, 8))
    assert segments.labels.tolist() == [0, 0, 1]
    assert segments.scores.tolist() == pytest.approx([0.99, 0.98, 0.95])
    assert segments.bboxes.tolist() == [[0, 0, 2, 1], [2, 0, 3, 1], [3, 0, 6, 1]]


def test_boxes_enclose_their_masks():
    masks = np.zeros((2, 5, 7), bool)
    masks[0, 1, 6] = masks[0, 3, 2] = True
    assert with_masks(Columns(labels=np.zeros(2)), masks, (5, 7)).bboxes.tolist() == [
        [2, 1, 7, 4],
        [0, 0, 0, 0],
    ]
