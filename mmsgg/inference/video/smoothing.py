"""Steadies tracked records: each is decided by a vote of the frames around it."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np
from msgspec.structs import replace

from mmsgg.graph import Entity, Relation, SceneGraph

T = TypeVar("T")
# Frames this many seconds before and after a frame vote on it: one each way at 2 frames a second.
REACH = 0.7
# An entity that most of those frames lack needs this share of its frame's best score.
CONFIDENT = 0.5


class _Seen:
    """A record by tracks: its entities, and each pair's predicates with their scores."""

    def __init__(self, graph: SceneGraph) -> None:
        self.graph, self.time = graph, graph.time or 0.0
        tracks = [entity.track or 0 for entity in graph.entities]
        self.entities = dict(zip(tracks, graph.entities, strict=True))
        self.pairs: dict[tuple[int, int], dict[str, float]] = defaultdict(dict)
        for r in graph.relations:
            self.pairs[tracks[r.subject], tracks[r.object]][r.predicate] = r.score or 0.0


def smoothed(frames: Iterable[tuple[SceneGraph, T]]) -> Iterator[tuple[SceneGraph, T]]:
    """Each record steadied, with whatever came with it, as soon as `REACH` seconds have passed."""
    recent, waiting = deque[_Seen](), deque[tuple[_Seen, T]]()

    def oldest() -> tuple[SceneGraph, T]:
        now, extra = waiting.popleft()
        while recent[0].time < now.time - REACH:
            recent.popleft()
        return _vote(now, [seen for seen in recent if seen.time <= now.time + REACH]), extra

    for graph, extra in frames:
        recent.append(seen := _Seen(graph))
        waiting.append((seen, extra))
        while waiting[0][0].time + REACH < seen.time:
            yield oldest()
    while waiting:
        yield oldest()


def _carried(votes: int, voters: int, own: bool) -> bool:
    """Whether the majority is for something. The frame itself decides a tie."""
    return 2 * votes + own > voters


def _vote(now: _Seen, window: Sequence[_Seen]) -> SceneGraph:
    tracks = dict.fromkeys(track for seen in (now, *window) for track in seen.entities)
    entities = {track: entity for track in tracks if (entity := _entity(track, now, window))}
    position = {track: i for i, track in enumerate(entities)}
    relations = [
        Relation(position[pair[0]], position[pair[1]], predicate, score)
        for pair in dict.fromkeys(pair for seen in (now, *window) for pair in seen.pairs)
        if pair[0] in entities and pair[1] in entities
        for predicate, score in _predicates(pair, now, window).items()
    ]
    relations.sort(key=lambda relation: -(relation.score or 0))
    # The selection's limit on their number still holds.
    del relations[max(len(seen.graph.relations) for seen in window) :]
    return replace(now.graph, entities=list(entities.values()), relations=relations)


def _entity(track: int, now: _Seen, window: Sequence[_Seen]) -> Entity | None:
    """The track's entity in this frame: detected, or else filled in between two detections."""
    sightings = [(seen.time, seen.entities[track]) for seen in window if track in seen.entities]
    label = sightings[-1][1].label  # The latest label has the most votes behind it.
    if entity := now.entities.get(track):
        best = max(other.score or 0 for other in now.entities.values())
        kept = (
            _carried(len(sightings), len(window), True) or (entity.score or 0) >= CONFIDENT * best
        )
        return replace(entity, label=label) if kept else None
    if not sightings[0][0] < now.time < sightings[-1][0]:
        return None
    times, boxes = [time for time, _ in sightings], [each.bbox for _, each in sightings]
    box = tuple(round(float(np.interp(now.time, times, side)), 2) for side in np.transpose(boxes))
    _, nearest = min(sightings, key=lambda sighting: abs(sighting[0] - now.time))
    return replace(nearest, label=label, bbox=box)


def _predicates(pair: tuple[int, int], now: _Seen, window: Sequence[_Seen]) -> dict[str, float]:
    """A pair's predicates with their mean scores, by the frames in which both ends were seen."""
    voters = [seen for seen in window if pair[0] in seen.entities and pair[1] in seen.entities]
    related = [seen.pairs[pair] for seen in voters if pair in seen.pairs]
    if not _carried(len(related), len(voters), pair in now.pairs):
        return {}
    scores = defaultdict[str, list[float]](list)
    for predicates in related:
        for predicate, score in predicates.items():
            scores[predicate].append(score)
    own = now.pairs.get(pair, {})
    chosen = [p for p, votes in scores.items() if _carried(len(votes), len(related), p in own)]
    chosen = chosen or [max(scores, key=lambda predicate: sum(scores[predicate]))]
    return {predicate: float(f"{np.mean(scores[predicate]):.6g}") for predicate in chosen}
