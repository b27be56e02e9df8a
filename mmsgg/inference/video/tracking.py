"""Gives the entities of successive records a `track`, with Roboflow's ByteTrack."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from msgspec.structs import replace

from mmsgg.extras import import_extra
from mmsgg.graph import Entity, SceneGraph

# How long a track outlives its last detection: this many seconds, and at least this many frames.
LOST_SECONDS, LOST_FRAMES = 2.0, 2.5
# Things move far between sampled frames, so boxes are compared after growing by this share of
# their size on each side, as in C-BIoU.
BUFFER, MIN_SIMILARITY = 0.5, 0.15
# A detection of another label continues a track only if it is in much the same place.
RELABEL_IOU, RELABEL_WEIGHT = 0.5, 0.5
# Votes for a label halve in this many seconds, so a track that slips to another thing is renamed.
HALF_LIFE = 3.0


@dataclass
class _Track:
    last: Entity
    votes: dict[str, float] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return max(self.votes, key=self.votes.__getitem__)


class Tracker:
    """Numbers tracks from 1. A track's label is the one with the highest recent scores."""

    def __init__(self, fps: float) -> None:
        trackers = import_extra("trackers", "video")
        self._detections = import_extra("supervision", "video").Detections
        self._iou, self._buffered = trackers.IoU().compute, trackers.BIoU(BUFFER).compute
        self._tracker = trackers.ByteTrackTracker(
            lost_track_buffer=round(30 * max(LOST_SECONDS, LOST_FRAMES / fps)),  # In 1/30 s.
            frame_rate=fps,
            minimum_consecutive_frames=1,
            minimum_iou_threshold=MIN_SIMILARITY,
            iou=self,
        )
        self._fps, self._clock, self._time, self._count = fps, 0.0, None, 0
        self._decay = 0.5 ** (1 / max(HALF_LIFE * fps, 3))
        self._tracks: dict[int, _Track] = {}
        self._labels = np.zeros(0, object)

    def __call__(self, graph: SceneGraph) -> SceneGraph:
        """The next frame's record, with tracks and their labels. It needs a `time`."""
        entities = [
            replace(entity, track=number)
            for entity, number in zip(graph.entities, self._numbers(graph), strict=True)
        ]
        alive = {tracklet.tracker_id for tracklet in self._tracker.tracks}
        self._tracks = {number: self._tracks[number] for number in alive & self._tracks.keys()}
        for entity in entities:
            track = self._tracks.setdefault(entity.track or 0, _Track(entity))
            track.last = entity
            track.votes = {label: votes * self._decay for label, votes in track.votes.items()}
            track.votes[entity.label] = track.votes.get(entity.label, 0) + (entity.score or 1)
            entity.label = track.label
        return replace(graph, entities=entities)

    def _numbers(self, graph: SceneGraph) -> list[int]:
        # Where a file holds one frame for long, nothing has had the time to get lost.
        seconds: Any = graph.time
        self._clock += 0 if self._time is None else min(seconds - self._time, 2 / self._fps)
        self._time = seconds
        self._labels = np.array([entity.label for entity in graph.entities], object)
        # Without confidences every box is tracked, as it should be: the selection has cut them.
        detections = self._detections(_boxes(graph.entities), class_id=np.arange(len(self._labels)))
        found = self._tracker.update(detections, timestamp=self._clock)
        # ByteTrack numbers a track at its second detection, and a record needs it at the first.
        new = (tracklet for tracklet in self._tracker.tracks if tracklet.tracker_id < 0)
        numbers = [0] * len(self._labels)
        for position, number in zip(found.class_id, found.tracker_id.tolist(), strict=True):
            if number < 0:
                self._count += 1
                number = next(new).tracker_id = self._count
            numbers[position] = number
        return numbers

    def compute(self, expected: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        """The similarity [T, N] of ByteTrack's tracks and the frame's boxes, which it calls for."""
        if not (len(expected) and len(boxes)):
            return np.zeros((len(expected), len(boxes)))
        tracks = [self._tracks[tracklet.tracker_id] for tracklet in self._tracker.tracks]
        # Hands and people stop and turn, so the last place counts beside the expected one.
        places = expected, _boxes([track.last for track in tracks])
        near = np.maximum(*(self._buffered(place, boxes) for place in places))
        overlap = np.maximum(*(self._iou(place, boxes) for place in places))
        same = np.array([track.label for track in tracks], object)[:, None] == self._labels
        return np.where(same, near, RELABEL_WEIGHT * overlap * (overlap > RELABEL_IOU))


def _boxes(entities: list[Entity]) -> np.ndarray:
    return np.array([entity.bbox for entity in entities], float).reshape(-1, 4)
