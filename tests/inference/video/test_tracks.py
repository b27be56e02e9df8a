import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmsgg.graph import Entity, Relation, SceneGraph
from mmsgg.inference.video.events import EventFinder
from mmsgg.inference.video.smoothing import smoothed
from mmsgg.inference.video.tracking import Tracker


def at(x, label="cup", score=0.9):
    return Entity(label, (x, 0, x + 20, 20), score)


def frame(*entities, said=""):
    """The first entity has the predicates that are `said` to the second."""
    relations = [Relation(0, 1, predicate, 0.5) for predicate in said.split()]
    return SceneGraph(entities=list(entities), relations=relations)


def tracked(graphs, step=0.5):
    tracker = Tracker(2)
    for i, graph in enumerate(graphs):
        graph.time = i * step
        yield tracker(graph)


def steadied(graphs):
    return [graph for graph, _ in smoothed((graph, None) for graph in tracked(graphs))]


def tracks(graphs):
    return [[entity.track for entity in graph.entities] for graph in graphs]


def events(graphs):
    finder = EventFinder("a", (found := []).append)
    for graph in graphs:
        finder.add(graph)
    finder.close(len(graphs) / 2)
    return [(e.subject, e.predicate, e.object, e.start, e.end, e.score) for e in found]


def test_things_keep_their_tracks_as_they_pass_each_other_in_any_order():
    frames = [frame(*(at(15 * i), at(100 - 15 * i))[:: (-1) ** i]) for i in range(8)]
    assert tracks(tracked(frames)) == [[1, 2], [2, 1]] * 4


def test_a_track_survives_a_short_absence_or_a_held_frame_but_no_long_absence():
    cup, gone = frame(at(0)), frame()
    found = tracks(tracked([cup, gone, gone, cup, *[gone] * 6, cup]))
    assert [each for each in found if each] == [[1], [1], [2]]
    assert tracks(tracked([cup] * 3, step=30)) == [[1]] * 3


def test_a_label_is_outvoted_but_a_neighbour_of_another_label_is_new():
    labels = ["cup", "cup", "mug", "cup"]
    graphs = steadied([frame(at(0, label)) for label in labels])
    assert [(e.label, e.track) for g in graphs for e in g.entities] == [("cup", 1)] * 4
    assert tracks(tracked([frame(at(0)), frame(at(10, "hand"))])) == [[1], [2]]


def test_a_long_track_is_renamed_within_seconds():
    labels = [g.entities[0].label for g in tracked([frame(at(0, c)) for c in "a" * 60 + "b" * 9])]
    assert (labels[62], labels[-1]) == ("a", "b")


def test_a_missed_detection_is_filled_in_and_a_faint_stray_one_goes():
    frames = [frame(at(2 * i), at(90, "table"), said="on") for i in range(5)]
    frames[2] = frame(at(90, "table"), at(300, "ghost", 0.2), at(400, "bird", 0.8))
    middle = (graphs := steadied(frames))[2]
    assert [e.label for e in middle.entities] == ["table", "bird", "cup"]
    assert middle.entities[2].bbox == (4, 0, 24, 20)
    assert events(graphs) == [(1, "on", 2, 0, 2.5, 0.5)]


@pytest.mark.parametrize(
    ("said", "steady", "spans"),
    [
        ("- - a - - a a a - -", "- - - - - a a a - -", [("a", 2.5, 4)]),
        ("a a - a a b b b", "a a a a a b b b", [("a", 0, 2.5), ("b", 2.5, 4)]),
        ("a a b a a", "a a a a a", [("a", 0, 2.5)]),
        ("a b c", "a a c", [("a", 0, 1)]),
    ],
)
def test_relations_do_not_flicker_and_lasting_ones_become_events(said, steady, spans):
    graphs = steadied([frame(at(0), at(90), said=word.strip("-")) for word in said.split()])
    assert " ".join("".join(r.predicate for r in g.relations) or "-" for g in graphs) == steady
    assert [(p, start, end) for _, p, _, start, end, _ in events(graphs)] == spans


def test_scores_are_means_over_the_neighbouring_frames():
    frames = [frame(at(0), at(90), said="on") for _ in range(3)]
    frames[2].relations[0].score = 0.2
    assert [g.relations[0].score for g in steadied(frames)] == [0.5, 0.4, 0.35]


ENTITIES = st.builds(
    lambda label, x, side: Entity(label, (x, 0, x + side, side), side / 30),
    *(st.sampled_from("ab"), st.integers(0, 60), st.sampled_from([0, 10, 30])),
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.lists(ENTITIES, max_size=4), max_size=10))
def test_any_detections_give_one_sound_record_a_frame(detections):
    graphs = steadied([frame(*each, said="on" * (len(each) > 1)) for each in detections])
    assert [graph.time for graph in graphs] == [i / 2 for i in range(len(detections))]
    for graph, numbers in zip(graphs, tracks(graphs), strict=True):
        assert len(set(numbers)) == len(numbers) and all(numbers)
        assert all(numbers[r.subject] != numbers[r.object] for r in graph.relations)
    assert all(start < end for *_, start, end, _ in events(graphs))
