import json
import os
import pickle
import struct
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import msgspec
import numpy as np
import pytest
from PIL import ExifTags, Image

from mmsgg import SceneGraphInferencer
from mmsgg.engine.graphs import to_graph
from mmsgg.errors import InputError
from mmsgg.graph import SceneGraph
from mmsgg.inference.backends import builtin
from mmsgg.inference.inputs import Source, find_pictures
from mmsgg.inference.selection import Selection
from mmsgg.models import boundary
from tests.helpers.model_files import (
    CLASSES,
    PREDICATES,
    as_batch,
    assert_same_graph,
    model_file,
    picture,
    saved,
)


@pytest.fixture(scope="module")
def infer(tmp_path_factory):
    return SceneGraphInferencer(model_file(tmp_path_factory.mktemp("m") / "m.safetensors"), "cpu")


def triplets(graph):
    ends = [(graph.entities[r.subject], graph.entities[r.object]) for r in graph.relations]
    return [
        (s.label, r.predicate, o.label) for (s, o), r in zip(ends, graph.relations, strict=True)
    ]


def test_the_default_graph_is_short_ranked_and_has_no_spare_entity(infer):
    (graph,) = infer(picture())
    scores, pairs = zip(*((r.score, (r.subject, r.object)) for r in graph.relations), strict=True)
    assert isinstance(graph, SceneGraph) and (graph.width, graph.height) == (80, 60)
    assert 0 < len(scores) <= 12 and list(scores) == sorted(scores, reverse=True)
    assert len(set(pairs)) == len(pairs) and all(s != o for s, o in pairs)
    assert {end for pair in pairs for end in pair} == set(range(len(graph.entities)))


def test_top_k_is_the_start_of_the_models_own_ranking(infer):
    (sample,) = infer.backend.model.test_step(as_batch(infer, picture()))
    (full,) = infer.stream(find_pictures(picture()), Selection(full=True))
    tested = to_graph(sample, infer.vocabulary)
    assert (full.entities, full.relations, full.cut) == (tested.entities, tested.relations, False)
    for k in 5, 100, 150:
        (graph,) = infer(picture(), top_k=k)
        assert len(graph.relations) == k
        scores = [r.score for r in graph.relations[:100]]
        assert scores == pytest.approx(sample.pred_relations.scores[: len(scores)].tolist())


def test_filters_act_before_the_cut(infer):
    everything = triplets(infer(picture(), top_k=10_000)[0])
    rare = max(PREDICATES, key=lambda name: [t[1] for t in everything].index(name))
    assert rare not in [t[1] for t in everything[:5]]
    (graph,) = infer(picture(), top_k=5, predicates=rare)
    assert triplets(graph) == [t for t in everything if t[1] == rare][:5]
    label = everything[0][0]
    (graph,) = infer(picture(), top_k=5, classes=[label])
    assert triplets(graph) == [t for t in everything if t[0] == t[2] == label][:5]
    assert infer(picture(), threshold=1)[0].entities == []


def test_every_kind_of_input_gives_the_same_graph(infer, tmp_path):
    image = picture()
    image.save(path := tmp_path / "图 é.PNG")
    image.convert("RGBA").save(tmp_path / "alpha.png")
    image.save(tmp_path / "lossless.webp", lossless=True)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(turned := tmp_path / "turned.png", exif=exif)
    with Image.open(turned) as opened:
        array = np.array(image)
        inputs = [
            path,
            str(path),
            tmp_path,
            tmp_path / "*.webp",
            opened,
            array,
            array * np.uint16(257),
        ]
        graphs = infer(inputs)
    assert len(graphs) == 10
    for graph in graphs:
        assert_same_graph(graph, infer(image)[0])


@pytest.mark.parametrize(("mode", "name"), [("L", "a.png"), ("P", "a.gif"), ("CMYK", "a.tif")])
def test_other_colour_modes_give_the_graph_of_their_colours(infer, tmp_path, mode, name):
    image = picture().convert(mode)
    image.save(tmp_path / name)
    assert_same_graph(*infer([tmp_path / name, image.convert("RGB")]))


def test_a_malformed_tag_does_not_stop_a_picture_from_being_turned(infer, tmp_path):
    orientation = struct.pack(">HHIHH", 274, 3, 1, 6, 0)
    text_for_a_number = struct.pack(">HHI4s", 296, 2, 3, b"in")
    exif = b"Exif\0\0MM\0*\0\0\0\x08\0\x02" + orientation + text_for_a_number + bytes(4)
    picture().transpose(Image.Transpose.ROTATE_90).save(tmp_path / "a.png", exif=exif)
    assert_same_graph(*infer([tmp_path / "a.png", picture()]))


def test_sixteen_bits_give_the_graph_of_eight(infer, tmp_path):
    grey = np.array(picture().convert("L"))
    Image.fromarray(grey * np.uint16(257)).save(tmp_path / "deep.png")
    assert_same_graph(*infer([tmp_path / "deep.png", grey]))


@pytest.mark.parametrize("size", [(2000, 9), (9, 2000), (1, 1), (4000, 3000)])
def test_boxes_come_back_in_the_original_pixels(infer, size):
    small = (64, 48) if size == (4000, 3000) else size
    flat, graph = infer([Image.new("RGB", each, "teal") for each in (small, size)])
    boxes = np.array([e.bbox for e in graph.entities]) / (size * 2)
    assert (graph.width, graph.height) == size
    assert boxes.min() >= 0 and 0.5 < boxes[:, 2].max() <= 1 and 0.5 < boxes[:, 3].max() <= 1
    np.testing.assert_allclose(
        boxes, np.array([e.bbox for e in flat.entities]) / (small * 2), atol=1e-4
    )
    assert graph.draw().width > 100


def test_a_graph_does_not_depend_on_its_batch(infer):
    pictures = [picture(*size, seed=i) for i, size in enumerate([(90, 30), (30, 90), (90, 30)])]
    for together, image in zip(infer(pictures), pictures, strict=True):
        assert_same_graph(together, infer(image)[0])


def test_given_boxes_are_the_entities(infer):
    boxes, labels = [[1.1, 2, 30, 40], [35, 5, 79, 50], [0, 0, 9, 9]], list(CLASSES[:3])
    pictures = [picture()] * 4
    named, unnamed, one, none = infer(
        pictures, boxes=[boxes, np.array(boxes), boxes[:1], []], labels=[labels, None, None, None]
    )
    assert [(e.label, list(e.bbox)) for e in named.entities] == list(
        zip(labels, boxes, strict=True)
    )
    assert [list(e.bbox) for e in unnamed.entities] == boxes
    assert (named.task, unnamed.task) == ("predcls", "sgcls")
    assert named.relations and unnamed.relations
    assert (len(one.entities), one.relations, none.entities) == (1, [], [])
    assert_same_graph(infer(picture())[0], infer(picture())[0])


def test_features_have_a_row_for_each_node_and_edge(infer):
    (graph,) = infer(picture(), top_k=5, features=True)
    assert graph.node_features.shape == (len(graph.entities), 64)
    assert graph.edge_features.shape == (5, 2 * 64 + len(PREDICATES))
    for r, row in zip(graph.relations, graph.edge_features, strict=True):
        assert np.array_equal(row[:128], graph.node_features[[r.subject, r.object]].ravel())
    first = graph.relations[0]
    assert PREDICATES[graph.edge_features[0, 128:].argmax()] == first.predicate
    edge = graph.to_networkx(features=True).edges[first.subject, first.object, 0]
    assert np.array_equal(edge["features"], graph.edge_features[0])
    assert np.array_equal(pickle.loads(pickle.dumps(graph)).node_features, graph.node_features)


def test_a_result_prints_draws_and_converts(infer):
    (graph,) = infer(picture(), top_k=2, features=True)
    assert repr(graph).splitlines()[0].endswith("2 relations") and repr(graph).count("-->") == 2
    assert graph._repr_png_().startswith(b"\x89PNG")
    assert msgspec.json.decode(graph.to_json(), type=SceneGraph).relations == graph.relations
    keys = {"image_id", "width", "height", "entities", "relations", "task", "cut"}
    assert graph.to_dict().keys() == json.loads(graph.to_json()).keys() == keys
    assert len(graph.to_csv().splitlines()) == 3 and graph.to_dot().count(" -> ") == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"top_k": 0}, "top-k must be"),
        ({"threshold": 30}, "from 0 to 1"),
        ({"predicates": ["undr"]}, "did you mean 'under'"),
        ({"inputs": np.zeros((3, 8, 8), np.uint8)}, r"input 0: .* uint8 \[3, 8, 8\]"),
        ({"inputs": np.zeros((8, 8, 3))}, "float64"),
        ({"inputs": [7]}, "input 0 is of type int"),
        ({"inputs": "nowhere/*.jpg"}, "no such file"),
        ({"labels": [["plain"]]}, "not given"),
        ({"boxes": [[0, 0, 5, 5], [1, 1, 5, 5]]}, "one list for each of 1 images"),
        ({"boxes": [[[0, 0, 5]]]}, "four numbers"),
        ({"boxes": [[[30, 30, 10, 10]]]}, "box 0"),
        ({"boxes": [[[0.1, 0.1, 0.5, 0.5]]]}, "fractions"),
        ({"boxes": [[[0, 0, 5, 5]] * 17]}, "the model takes 16"),
        ({"boxes": [[[0, 0, 5, 5]]], "labels": [["plane"]]}, "did you mean 'plain'"),
    ],
)
def test_a_mistake_is_named(infer, options, message):
    with pytest.raises(InputError, match=message):
        infer(**{"inputs": picture()} | options)


def test_a_missing_model_or_device_is_explained():
    with pytest.raises(InputError, match="no such model file"):
        SceneGraphInferencer("absent.safetensors")
    with pytest.raises(InputError, match="'gpu' cannot be used"):
        SceneGraphInferencer(device="gpu")


def test_a_stream_holds_only_a_few_pictures(infer, monkeypatch):
    alive, preprocess = weakref.WeakValueDictionary(), infer.preprocess

    def watched(pixels):
        image = preprocess(pixels)
        alive[id(image)] = image
        return image

    monkeypatch.setattr(infer, "preprocess", watched)
    stream = infer.stream([Source(i, picture(8, 8)) for i in range(100)])
    assert max(len(alive) for _ in stream) <= 40


def ids(*inputs):
    return [source.image_id for source in find_pictures(inputs)]


def test_ids_are_paths_below_the_folder_and_never_collide(tmp_path):
    for name in (
        "a/1.jpg",
        "a/deep/2.JPG",
        "a/bare",
        "b/1.jpg",
        "1.png",
        "a/.hidden/3.jpg",
        "[x].png",
    ):
        saved(tmp_path / name)
    (tmp_path / "a/notes.txt").write_text("no picture")
    (tmp_path / "a/loop").symlink_to(tmp_path / "a")
    assert ids(tmp_path / "a") == ["1.jpg", "bare", "deep/2.JPG"]
    assert ids(tmp_path / "*/1.jpg") == ["a/1.jpg", "b/1.jpg"]
    assert ids(tmp_path / "[x].png") == ["[x].png"]
    files = [tmp_path / name for name in ("a/1.jpg", "b/1.jpg", "1.png")]
    assert ids(*files) == ["a/1.jpg", "b/1.jpg", "1.png"]
    assert ids(tmp_path / "a/deep", tmp_path / "a") == ["deep/2.JPG", "1.jpg", "bare", "deep/2.JPG"]


def test_a_name_in_a_legacy_encoding_is_written_as_text(infer, tmp_path):
    saved(tmp_path / os.fsdecode(b"caf\xe9.png"))
    assert json.loads(infer(tmp_path)[0].to_json())["image_id"] == r"caf\xe9.png"


def test_eight_threads_with_different_options_get_what_they_would_alone(infer):
    boxes = [[[1, 2, 30, 40], [35, 5, 79, 50]]]
    options = [{}, {"top_k": 7}, {"threshold": 0.001}, {"predicates": "on"}, {"tidy": False}]
    options += [{"classes": CLASSES[:4]}, {"boxes": boxes}]
    options += [{"boxes": boxes, "labels": [CLASSES[:2]]}]

    def predict(number):
        return infer(picture(seed=number % 8), **options[number % 8])[0].to_json()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(predict, range(40))) == 5 * list(map(predict, range(8)))


@pytest.mark.parametrize("options", [{}, {"predicates": "on"}, {"classes": CLASSES[1:]}])
def test_pruning_on_the_device_keeps_the_best_allowed_triplets(infer, monkeypatch, options):
    (whole,) = infer(picture(), top_k=5, **options)
    monkeypatch.setattr(boundary, "MAX_PAIRS", 60)
    assert infer(picture(), top_k=5, **options)[0].to_json() == whole.to_json()


def test_classes_typed_with_commas_are_pointed_out(monkeypatch):
    monkeypatch.setattr(builtin, "BuiltInBackend", partial(builtin.BuiltInBackend, encodes=False))
    infer = SceneGraphInferencer(device="cpu")
    with pytest.warns(UserWarning, match="'cat,dog' is read as one class"):
        assert infer([], classes=["cat,dog"]) == []
