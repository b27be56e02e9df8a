import numpy as np
import pytest

from mmsgg import masks
from mmsgg.errors import InputError
from mmsgg.graph import Entity, Relation, SceneGraph
from mmsgg.visualization import draw_graph, fonts
from mmsgg.visualization.canvas import Canvas, entity_colour
from mmsgg.visualization.figure import MARGIN

# Pictures of this size are drawn pixel for pixel.
BLACK = np.zeros((440, 600, 3), np.uint8)
PEOPLE = [
    Entity("person", (20, 100, 200, 300)),
    Entity("person", (220, 100, 400, 300)),
    Entity("horse", (420, 100, 580, 300)),
]


def scene(*relations, entities=PEOPLE):
    return SceneGraph(entities=list(entities), relations=[Relation(*r) for r in relations])


@pytest.fixture
def written(monkeypatch):
    """Every piece of text that is drawn."""
    texts, draw = [], Canvas.text

    def record(canvas, x, y, text, *style):
        texts.append(text.strip())
        draw(canvas, x, y, text, *style)

    monkeypatch.setattr(Canvas, "text", record)
    return texts


@pytest.mark.parametrize("shrink", [1, 4])
def test_a_box_lands_on_its_object_in_the_colour_of_its_node(shrink):
    entities = [Entity(e.label, tuple(v / shrink for v in e.bbox)) for e in PEOPLE]
    image = np.asarray(
        draw_graph(BLACK[::shrink, ::shrink], scene((0, 2, "on"), entities=entities))
    )
    photo, diagram = image[MARGIN:, MARGIN : MARGIN + 600], image[:, MARGIN + 600 :]
    for x, rank in ((21, 0), (421, 1), (221, 2)):
        assert tuple(photo[200, x]) == entity_colour(rank)
        assert (diagram == entity_colour(rank)).all(axis=2).sum() > 500
    assert not photo[200, 30:190].any()
    assert not BLACK.any()


def test_masks_are_drawn_in_place_of_boxes():
    pixels = np.zeros((440, 600), bool)
    pixels[50:150, 300:580] = True
    whole = (0, 0, 600, 440)
    entities = [
        Entity("sky", whole, mask=masks.encode(pixels)),
        Entity("road", whole, mask=[[10, 300, 200, 300, 200, 400, 10, 400]]),
    ]
    image = np.asarray(draw_graph(BLACK, scene((0, 1, "over"), entities=entities)))
    pixels[300:400, 10:200] = True
    assert np.array_equal(image[MARGIN:-MARGIN, MARGIN : MARGIN + 600].any(axis=2), pixels)


def test_an_empty_mask_falls_back_to_its_box():
    empty = Entity("person", PEOPLE[0].bbox, mask=masks.encode(np.zeros((440, 600), bool)))
    assert draw_graph(BLACK, scene(entities=[empty])) == draw_graph(
        BLACK, scene(entities=PEOPLE[:1])
    )


def test_every_predicate_of_a_pair_and_every_name_is_written(written):
    draw_graph(
        BLACK, scene((0, 2, "ride"), (0, 2, "on"), (0, 2, "on"), (2, 0, "under"), (0, 0, "a"))
    )
    assert sorted(written) == sorted(
        ["ride", "on", "under", "a"] + ["person 1", "person 2", "horse"] * 2
    )


def test_the_best_predictions_are_drawn_and_the_rest_counted(written):
    entities = [*PEOPLE, Entity("ghost", (0, 0, 9, 9), 0.1), Entity("sun", (0, 0, 9, 9), 0.9)]
    graph = scene(*[(0, 2, f"p{i}", i / 300) for i in range(300)], entities=entities)
    draw_graph(BLACK, graph, max_relations=2)
    assert {"p299", "p298", "0.99", "sun"} <= set(written)
    assert not {"p297", "ghost"} & set(written)
    assert "2 of 300 relations (298 not shown), 4 of 5 entities (1 not shown)" in written


def test_rare_predicates_of_an_annotation_come_first(written):
    draw_graph(BLACK, scene((0, 1, "left"), (1, 2, "left"), (0, 2, "ride")), max_relations=1)
    assert "ride" in written
    assert not {"left", "person 2"} & set(written)


def test_hits_and_misses_are_marked_under_the_names_of_the_truth(written):
    truth = scene((1, 2, "ride"), (0, 2, "feed"))
    graph = scene((0, 1, "ride", 0.9), (0, 1, "near", 0.8), entities=PEOPLE[1:])
    draw_graph(BLACK, graph, truth=truth, hits=np.array([[0, 0]]))
    assert {"near", "✗ feed", "✓ 1 found", "✗ 1 missed"} <= set(written)
    assert [written.count(t) for t in ("✓ ride", "person 2", "person 1")] == [2, 4, 2]


def test_without_hits_nothing_is_called_missed(written):
    draw_graph(BLACK, scene(), truth=scene((0, 2, "feed")))
    assert "feed" in written


@pytest.mark.parametrize("size", [(1, 1), (96, 96), (9, 2000), (2000, 9), (3000, 4000)])
def test_any_picture_gives_a_drawing_of_readable_size(size):
    entities = [Entity("dot", (0, 0, 0, 0)), Entity("past the edge", (-50, -50, 5000, 5000))]
    for graph in (scene(entities=[]), scene((0, 1, "in"), entities=entities)):
        image = draw_graph(np.zeros((*size, 3), np.uint8), graph)
        assert min(image.size) >= 260 and max(image.size) <= 1200


def test_drawings_repeat_exactly_and_scale_evenly():
    graph = scene((0, 1, "a"), (1, 2, "b"), (2, 0, "c"))
    image = draw_graph(BLACK, graph)
    assert image == draw_graph(BLACK, graph)
    assert draw_graph(BLACK, graph, scale=2).size == pytest.approx(
        np.multiply(image.size, 2), abs=4
    )


def test_markup_stays_text(written):
    draw_graph(BLACK, scene((0, 0, "$a$\nb"), entities=[Entity('<script>"', (0, 0, 9, 9))]))
    assert set(written) == {"$a$ b", '<script>"'}


def test_chinese_labels_differ_whether_or_not_a_font_has_them():
    first, second = (fonts.stencil(fonts.drawable(text), 15) for text in "人马")
    assert first != second
    assert fonts.drawable("人") == ("人" if fonts.font_for("人") else "\\u4eba")


def test_a_shortened_name_keeps_its_number():
    name = fonts.drawable("x" * 5000 + " 12")
    assert len(name) == fonts.MAX_CHARACTERS and name.endswith(" 12")


@pytest.mark.parametrize(
    ("picture", "options", "message"),
    [
        (BLACK.astype(float), {}, "uint8"),
        (BLACK[..., 0], {}, "uint8"),
        (BLACK, {"max_relations": -1}, "max_relations"),
        (BLACK, {"scale": 100}, "scale"),
        (BLACK, {"hits": []}, "truth"),
        (BLACK, {"truth": scene(), "hits": [(0, 0)]}, "names no relation"),
        (BLACK, {"truth": SceneGraph(width=440, height=600, entities=[], relations=[])}, "440x600"),
    ],
)
def test_bad_input_is_named(picture, options, message):
    with pytest.raises(InputError, match=message):
        draw_graph(picture, scene(), **options)
