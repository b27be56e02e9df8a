"""Measures tracks and events on generated clips of moving shapes, whose truth is exact.

python tools/benchmark_video.py MODEL, with the model of `mmsgg demo`.
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise, product

import numpy as np
from PIL import Image, ImageDraw
from scipy.optimize import linear_sum_assignment

from mmsgg import SceneGraphInferencer
from mmsgg.datasets.synthetic.relations import find_relations
from mmsgg.datasets.synthetic.scenes import SHAPES, SIZE
from mmsgg.evaluation.overlap import box_iou
from mmsgg.graph import Entity, Event, SceneGraph
from mmsgg.inference.video import Video
from mmsgg.inference.video.events import EventFinder
from mmsgg.inference.video.smoothing import smoothed
from mmsgg.inference.video.tracking import Tracker

RATE, SECONDS, SPEEDS = 10, 20, (4, 16)  # Frames a second, and pixels a second.


def generate_clip(seed: int) -> Iterator[tuple[Image.Image, SceneGraph]]:
    """Four shapes that bounce off the edges and pass over each other. Two share a label."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(list(SHAPES), 3, replace=False)[[0, 1, 2, 0]].tolist()
    sides = np.sort(rng.uniform(22, 40, (4, 1)), axis=0)[::-1]  # Small ones pass in front.
    room, angles = SIZE - sides, rng.uniform(0, 2 * np.pi, 4)
    start = rng.uniform(0, 1, (4, 2)) * room
    velocity = rng.uniform(*SPEEDS, (4, 1)) * np.c_[np.cos(angles), np.sin(angles)]
    for number in range(RATE * SECONDS):
        corners = room - np.abs((start + velocity * number / RATE) % (2 * room) - room)
        image = Image.new("RGB", (SIZE, SIZE), (232, 230, 224))
        for label, corner, side in zip(labels, corners, sides, strict=True):
            outline, colour = SHAPES[label]
            ImageDraw.Draw(image).polygon((outline * (side - 1) + corner).ravel().tolist(), colour)
        boxes = list(map(tuple, np.c_[corners, corners + sides].round().tolist()))
        entities, relations = list(map(Entity, labels, boxes)), find_relations(boxes)
        yield (
            image,
            SceneGraph(entities=entities, relations=relations, frame=number, time=number / RATE),
        )


def identities(graph: SceneGraph, truth: SceneGraph) -> dict[int, int]:
    """The true shape of each entity that overlaps one by half, matched one to one."""
    boxes, true = (np.reshape([e.bbox for e in g.entities], (-1, 4)) for g in (graph, truth))
    iou = box_iou(boxes[:, None], true)
    pairs = zip(*linear_sum_assignment(iou, maximize=True), strict=True)
    return {int(i): int(j) for i, j in pairs if iou[i, j] >= 0.5}


def triplets(graph: SceneGraph, shapes: dict[int, int]) -> set[tuple]:
    """Relations between true shapes. An entity that matches none counts as shape -1."""
    return {
        (shapes.get(r.subject, -1), r.predicate, shapes.get(r.object, -1)) for r in graph.relations
    }


def measure(
    graphs: list[SceneGraph],
    alone: list[SceneGraph],
    events: Iterable[Event],
    truths: Sequence[SceneGraph],
) -> Counter:
    """One clip's counts. `alone` has the sampled frames' graphs without tracks or smoothing.

    Events are compared on all of the clip's frames, and not only on the sampled ones.
    """
    counts, tracks, shapes = Counter[str](), defaultdict(list), defaultdict(list)
    for graph in graphs:
        for i, shape in identities(graph, truths[graph.frame or 0]).items():
            counts["named"] += graph.entities[i].label == truths[0].entities[shape].label
            tracks[shape].append(graph.entities[i].track)
            shapes[graph.entities[i].track].append((graph.time or 0, shape))
    sampled = [truths[graph.frame or 0] for graph in graphs]
    counts["smoothed"], counts["alone"] = changes(graphs, sampled), changes(alone, sampled)
    counts["shapes"] = len(truths[0].entities) * len(graphs)
    counts["found"] = sum(map(len, tracks.values()))
    counts["switches"] = sum(a != b for each in tracks.values() for a, b in pairwise(each))

    def shape_of(track: int, event: Event) -> int:
        during = Counter(shape for time, shape in shapes[track] if event.start <= time < event.end)
        return max(during, key=during.__getitem__, default=-1)

    said = {
        (number, shape_of(event.subject, event), event.predicate, shape_of(event.object, event))
        for event in events
        for number in range(round(RATE * event.start), round(RATE * event.end))
    }
    held = {
        (number, r.subject, r.predicate, r.object)
        for number, truth in enumerate(truths)
        for r in truth.relations
    }
    return counts + Counter(said=len(said), held=len(held), both=len(said & held))


def changes(graphs: list[SceneGraph], truths: list[SceneGraph]) -> int:
    """How often a relation appears or goes from one graph to the next."""
    shown = [triplets(g, identities(g, truth)) for g, truth in zip(graphs, truths, strict=True)]
    return sum(len(a ^ b) for a, b in pairwise(shown))


def with_model(infer: SceneGraphInferencer, seed: int, fps: float) -> Counter:
    images, truths = zip(*generate_clip(seed), strict=True)
    video = Video(((truth.time, image) for image, truth in zip(images, truths, strict=True)), fps)
    graphs: list = list(video.graphs(infer))
    alone: list = infer([images[graph.frame] for graph in graphs])
    return measure(graphs, alone, video.events, truths)


def with_truth(seed: int, fps: float) -> Counter:
    """The steps after the model, given a perfect one."""
    truths = [truth for _, truth in generate_clip(seed)]
    alone, tracker = truths[:: round(RATE / fps)], Tracker(fps)
    graphs = [graph for graph, _ in smoothed((tracker(truth), None) for truth in alone)]
    finder = EventFinder("", (events := list[Event]()).append)
    for graph in graphs:
        finder.add(graph)
    finder.close(SECONDS)
    return measure(graphs, alone, events, truths)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--fps", type=float, nargs="+", default=[2, 5])
    parser.add_argument("--seeds", type=int, nargs=2, default=[0, 10], metavar=("FIRST", "END"))
    args = parser.parse_args()
    infer = SceneGraphInferencer(args.model, progress=False)
    runs = {"true graphs": with_truth, "model": partial(with_model, infer)}
    for (name, run), fps in product(runs.items(), args.fps):
        c = sum((run(seed, fps) for seed in range(*args.seeds)), Counter[str]())
        print(
            f"{name}, {fps:g} fps: found {c['found']} of {c['shapes']} shapes, {c['named']} "
            f"named right, {c['switches']} switches; "
            f"events' IoU {c['both'] / (c['said'] + c['held'] - c['both']):.2f}, "
            f"precision {c['both'] / c['said']:.2f}, recall {c['both'] / c['held']:.2f}; "
            f"{c['smoothed']} changes ({c['alone']} frame by frame)"
        )


if __name__ == "__main__":
    main()
