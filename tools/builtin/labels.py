"""The labels that the built-in model learns from, as numbered pairs of names and boxes."""

import csv
import gzip
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmdet.structures.bbox import bbox_overlaps, bbox_xyxy_to_cxcywh

from mmsgg.graph import SceneGraph

HERE = Path(__file__).parent
#: Graphs that a model wrote, of VRD's photographs and of scenes that it imagined.
PHOTOGRAPHS, SCENES = HERE / "photographs.json.gz", HERE / "scenes.json.gz"
Triplet = tuple[str, str, str]
#: Predicates of V-COCO in plain words.
REWORDED = {
    **{f"{verb} obj": verb for verb in ("hold", "carry", "eat", "throw", "catch", "cut", "hit")},
    **{f"{verb} instr": "ride" for verb in ("ride", "surf", "skateboard", "ski", "snowboard")},
    **{"look obj": "look at", "sit instr": "sit on", "jump instr": "jump", "kick obj": "kick"},
    **{"work on computer instr": "use", "hit instr": "swing", "talk on phone instr": "talk on"},
    **{"lay instr": "lie on", "cut instr": "cut with", "eat instr": "eat with", "read obj": "read"},
    "drink instr": "drink with",
}
#: Where labels give every verb that holds, the first goes without saying beside any of the others.
SAID_BY = {
    **dict.fromkeys(("sit on", "straddle", "stand on", "jump", "race"), ("ride", "drive")),
    **dict.fromkeys(
        ("look at", "watch", "inspect"), ("ride", "hold", "carry", "use", "eat", "hit")
    ),
    "hold": ("ride", "sit on", "drive", "fly", "talk on", "use", "walk"),
}


def _listed(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _lines(name: str) -> Iterator[str]:
    return (line for line in (HERE / name).read_text().splitlines() if line and line[0] != "#")


class Things:
    """things.txt: the `default` names, the `stuff` among them, and each label's `alike`."""

    def __init__(self) -> None:
        self.default: list[str] = []
        self.stuff: list[str] = []
        self.alike: dict[str, list[str]] = {}
        for line in _lines("things.txt"):
            labelled, marked = map(_listed, line.split(":"))
            self.alike |= {each: [name.lstrip("*~") for name in marked] for each in labelled}
            self.default += [name.lstrip("*") for name in marked if name[0] != "~"]
            self.stuff += [name[1:] for name in marked if name[0] == "*"]

    def common_sense(self) -> Counter[Triplet]:
        """The triplets of common_sense.txt. Names that come early in a line count for more."""
        counts: Any = Counter()  # Of fractions.
        for line in _lines("common_sense.txt"):
            subjects, predicates, objects = map(_listed, line.split("|"))
            for predicate, count in (each.rsplit(" ", 1) for each in predicates):
                for subject, share in self._shares(subjects):
                    for object_, part in self._shares(objects):
                        counts[subject, predicate, object_] += int(count) * share * part
        return counts

    def _shares(self, names: list[str]) -> Iterator[tuple[str, float]]:
        for name in names:
            members = self.alike[name[1:]] if name[0] == "@" else [name]
            shares = np.arange(1, len(members) + 1) ** -0.5
            yield from zip(members, shares / shares.sum() / len(names), strict=True)


def read_counts(path: Path) -> Counter[Triplet]:
    """A gzipped table with the columns subject, predicate, object and count."""
    with gzip.open(path, "rt") as file:
        return Counter({(s, p, o): int(n) for s, p, o, n in list(csv.reader(file))[1:]})


class Habit(IntEnum):
    """Whose habits some labels have. Visual Genome's crowd says "on" for "standing on"."""

    NONE, VRD, CROWD, MODEL = range(4)


@dataclass
class Source:
    """One set of labels. Without boxes, it has only `triplets`.

    Attributes:
        weights: its share of the training batches for names alone, and for names with boxes.
        exclusive: its labels give a pair one predicate, where others give every verb that holds.
        names, boxes: of the entities of all its images.
        related: (subject, object, predicate) for each relation, by entity number.
        unrelated: (subject, object) for every other pair within an image.
    """

    weights: tuple[float, float] = 0, 0
    habit: Habit = Habit.NONE
    triplets: Counter[Triplet] = field(default_factory=Counter)
    exclusive: bool = True
    names: list[str] = field(default_factory=list)
    boxes: list[torch.Tensor] = field(default_factory=list)
    related: list[tuple[int, int, str]] = field(default_factory=list)
    unrelated: list[np.ndarray] = field(default_factory=list)

    def add(self, graphs: Iterable[SceneGraph], merge: bool = False) -> "Source":
        """`merge` joins boxes of one name that overlap, as HICO-DET draws one for each verb."""
        for graph in graphs:
            if len(graph.entities) > 1:
                self._add(graph, merge)
        return self

    def _add(self, graph: SceneGraph, merge: bool) -> None:
        names = np.array([entity.label.lower().replace("_", " ") for entity in graph.entities])
        corners = torch.tensor([entity.bbox for entity in graph.entities], dtype=torch.float32)
        same = np.eye(len(names), dtype=bool)
        if merge:
            same |= (bbox_overlaps(corners, corners).numpy() > 0.5) & (names[:, None] == names)
        kept, number = np.unique(same.argmax(1), return_inverse=True)
        size = torch.tensor([graph.width or 0, graph.height or 0]).maximum(corners[:, 2:].amax(0))
        first, free = len(self.names), ~np.eye(len(kept), dtype=bool)
        self.names += names[kept].tolist()
        self.boxes.append(bbox_xyxy_to_cxcywh(corners[kept] / size.clamp(min=1e-6).repeat(2)))
        said = {
            (number[r.subject], number[r.object], REWORDED.get(r.predicate, r.predicate))
            for r in graph.relations
        }
        for subject, object_, predicate in sorted(said):
            free[subject, object_] = False
            told = any((subject, object_, verb) in said for verb in SAID_BY.get(predicate, ()))
            if subject != object_ and (self.exclusive or not told):
                self.related.append((first + subject, first + object_, predicate))
                self.triplets[
                    self.names[first + subject], predicate, self.names[first + object_]
                ] += 1
        self.unrelated.append(np.argwhere(free) + first)
