import numpy as np

from mmsgg import masks
from mmsgg.graph import Entity, SceneGraph
from mmsgg.visualization.view import choose, paired_nodes


def test_a_mask_with_a_stray_pixel_keeps_the_name_and_colour_of_its_true_entity():
    pixels = np.zeros((50, 50), bool)
    pixels[:10, :10] = True
    true = Entity("cat", (0, 0, 10, 10), mask=masks.encode(pixels))
    pixels[49, 49] = True
    found = Entity("cat", (0, 0, 50, 50), 0.9, masks.encode(pixels))
    views = [choose(SceneGraph(entities=[e], relations=[]), 5, 5) for e in (found, true)]
    predicted, labelled = (nodes[0] for nodes in paired_nodes(*views))
    assert (predicted.name, predicted.colour) == (labelled.name, labelled.colour)
