"""From tracked records to what held from when to when."""

from collections.abc import Callable

from mmsgg.graph import Event, SceneGraph

# A relation lasts if it is in two frames, or its one frame stands for this many seconds.
LASTING_SECONDS = 1.0


class EventFinder:
    """Is shown each record in turn, and passes on each event when it ends."""

    def __init__(self, video: str, on_event: Callable[[Event], None]) -> None:
        self._video, self._on_event = video, on_event
        # By subject, predicate and object: the event so far, and its number of frames.
        self._open: dict[tuple, tuple[Event, int]] = {}

    def add(self, graph: SceneGraph) -> None:
        time, earlier, self._open = graph.time or 0.0, self._open, {}
        for r in graph.relations:
            subject, object_ = graph.entities[r.subject], graph.entities[r.object]
            key = subject.track or 0, subject.label, r.predicate, object_.track or 0, object_.label
            # A label may change as votes come in, and the event goes on under the new one.
            event, frames = earlier.pop(tracks := (key[0], key[2], key[3]), (None, 0))
            start, total = (event.start, event.score * frames) if event else (time, 0.0)
            score = (total + (r.score or 0)) / (frames + 1)
            self._open[tracks] = Event(self._video, *key, start, time, score), frames + 1
        self._end(earlier, time)

    def close(self, time: float) -> None:
        """Ends what still holds."""
        earlier, self._open = self._open, {}
        self._end(earlier, time)

    def _end(self, events: dict[tuple, tuple[Event, int]], time: float) -> None:
        for event, frames in events.values():
            if frames > 1 or time - event.start >= LASTING_SECONDS:
                event.end, event.score = round(time, 6), float(f"{event.score:.6g}")
                self._on_event(event)
