import csv
import io
import shutil
import subprocess
from xml.etree import ElementTree

import networkx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmsgg.graph import Entity, Relation, Rle, SceneGraph, exports, files
from mmsgg.graph.exports import entity_names, numbered, to_csv, to_dot, to_networkx, to_text

BOX = (1, 2, 30, 40.5)
CORNERS = {"x1": 1, "y1": 2, "x2": 30, "y2": 40.5}
RIDERS = SceneGraph(
    image_id=7,
    entities=[Entity(label, BOX) for label in ("person", "horse", "person", "sky")],
    relations=[Relation(0, 1, "ride"), Relation(0, 1, "on"), Relation(2, 2, "wash")],
)
EMPTY = SceneGraph(entities=[], relations=[])


def labelled(text):
    return SceneGraph(image_id=text, entities=[Entity(text, BOX)], relations=[Relation(0, 0, text)])


def rows(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


def test_text_has_one_triplet_a_line_with_numbered_duplicates():
    assert to_text(RIDERS).splitlines() == [
        "person 1 --ride--> horse",
        "person 1 --on--> horse",
        "person 2 --wash--> person 2",
    ]
    assert to_text(labelled("a\nb\x1b")) == "a b  --a b --> a b "
    assert to_text(EMPTY) == ""


def test_predicted_entities_are_numbered_in_ranking_order():
    relations = [Relation(0, 1, "near", 0.0012), Relation(2, 1, "ride", 0.876)]
    graph = SceneGraph(entities=RIDERS.entities, relations=relations)
    assert entity_names(graph) == ["person 2", "horse", "person 1", "sky"]
    assert to_text(graph) == "person 2 --near--> horse (0.0012)\nperson 1 --ride--> horse (0.88)"


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["a", "a 1", "a 2", "a 1 1", "b"])))
def test_names_are_distinct_even_beside_labels_that_end_in_numbers(labels):
    assert len(set(numbered(labels))) == len(labels)


def test_csv_has_a_row_for_each_relation_under_one_header():
    table = rows(to_csv([RIDERS, EMPTY, RIDERS]))
    assert len(table) == 6
    assert list(table[0].values())[:5] == ["7", "person", "ride", "horse", ""]
    assert (table[2]["subject_index"], table[2]["object_y2"]) == ("2", "40.5")
    assert to_csv(RIDERS) + to_csv(RIDERS, header=False) == to_csv([RIDERS, RIDERS])


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\tx", "\rx"])
def test_csv_formulas_stay_text(text):
    (row,) = rows(to_csv(labelled(text)))
    assert {row[key] for key in ("image_id", "subject", "predicate", "object")} == {f"'{text}"}


@pytest.mark.parametrize("text", ['a,"b"\nc', "人", "t-shirt"])
def test_csv_keeps_other_text_as_it_is(text):
    assert rows(to_csv(labelled(text)))[0]["predicate"] == text


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
@pytest.mark.parametrize("text", ["<script>", '"]; 5 -> 6 ["', "\\N \\n \\", "&amp; $x$", "人"])
def test_graphviz_shows_labels_as_typed(text):
    source = to_dot(labelled(text)).encode()
    svg = subprocess.run(["dot", "-Tsvg"], input=source, capture_output=True, check=True).stdout
    assert [node.text for node in ElementTree.fromstring(svg).findall(".//{*}text")] == [text] * 2


def test_dot_keeps_direction_and_unrelated_entities():
    assert '0 -> 1 [label="ride"]' in to_dot(RIDERS)
    assert '3 [label="sky"]' in to_dot(RIDERS)


def test_networkx_keeps_parallel_edges_loops_and_unrelated_entities():
    graph = to_networkx(RIDERS)
    assert list(graph.edges(keys=True, data="predicate")) == [
        (0, 1, 0, "ride"),
        (0, 1, 1, "on"),
        (2, 2, 2, "wash"),
    ]
    assert graph.nodes[2] == {"name": "person 2", "label": "person", "crowd": False, **CORNERS}
    assert (len(graph), graph.graph) == (4, {"image_id": 7})


def test_networkx_can_write_it_as_graphml():
    masked = Entity("sky", BOX, 0.5, Rle((1, 2), [1, 1]))
    graph = to_networkx(SceneGraph(entities=[masked], relations=[Relation(0, 0, "on", 0.25)]))
    back = networkx.parse_graphml("".join(networkx.generate_graphml(graph)), node_type=int)
    assert back.nodes[0] == graph.nodes[0] and back.edges[0, 0]["score"] == 0.25
    assert back.nodes[0]["mask"] == '{"size":[1,2],"counts":[1,1]}'


def written(folder, *graphs):
    with exports.graph_writer(folder, exports.encodings()) as write:
        for graph in graphs:
            write(graph)


@pytest.mark.parametrize("text", ['<a b="&">', "=1;2,\u200d人"])
def test_graphml_and_the_database_pair_hold_every_image_and_keep_text(text, tmp_path):
    written(tmp_path, RIDERS, labelled(text))
    graph = networkx.read_graphml(tmp_path / "graphs.graphml")
    assert graph.nodes["7#2"] == {"image_id": "7", "name": "person 2", "label": "person", **CORNERS}
    edges = [("7#0", "7#1", "ride"), ("7#0", "7#1", "on"), ("7#2", "7#2", "wash")]
    edges.append((f"{text}#0", f"{text}#0", text))
    assert list(graph.edges(data="predicate")) == edges
    nodes, links = (rows((tmp_path / name).read_text("utf-8")) for name in exports.DATABASE)
    assert [node["id:ID"] for node in nodes] == list(graph)
    assert (nodes[4]["label"], nodes[4]["y2:double"], nodes[4]["score:double"]) == (
        text,
        "40.5",
        "",
    )
    assert [(link[":START_ID"], link[":END_ID"], link[":TYPE"]) for link in links] == edges


def test_every_file_is_known_as_ours_and_control_characters_do_not_break_xml(tmp_path):
    graph = labelled("a\0b")
    graph.width = graph.height = 50
    written(tmp_path, graph)
    assert list(networkx.read_graphml(tmp_path / "graphs.graphml")) == ["a b#0"]
    assert {p.name for p in tmp_path.iterdir() if files.is_ours(p)} == set(exports.encodings())
