"""Search with the built-in model. An entry is the image's best patches, which hold no words, so
a query runs the model's last two stages on them with its own."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache, reduce

import numpy as np
from safetensors import safe_open

from mmsgg.graph import Entity
from mmsgg.inference.backends.builtin import BuiltInBackend, Patches
from mmsgg.inference.backends.stages import MODEL_FILE
from mmsgg.inference.boxes import box_overlaps
from mmsgg.inference.decoder import sigmoid
from mmsgg.inference.preprocessing import Preprocessor
from mmsgg.inference.search.matching import STEPS, Place, best_rows, to_entity
from mmsgg.inference.search.query import ANY, QueryReader, Triplet
from mmsgg.inference.search.store import Entry, Sketches, to_sketch
from mmsgg.inference.words.predicates import Meanings, listed, meanings

PATCHES = 128
#: Each patch's best default name, which is what a wildcard finds there.
GUESS = np.dtype([("label", "<u2"), ("score", "<f2")])
#: The boxes that are tried for a name, and for a wildcard.
NAMED_BOXES, ANY_BOXES = 4, 10
NMS_IOU = 0.5
SAME_THING_IOU = 0.85
#: A new name's estimate comes from this many default names, weighted by this softmax temperature.
NEIGHBOURS, TEMPERATURE = 8, 0.03
#: The weight in an estimate of the predicate, which may hold between other things in the image.
PREDICATE_POWER = 0.25
#: How much an image's things beyond its surest two lower its weight. A triplet says less about a
#: crowded image.
CLUTTER = 3.0


class PatchCodec:
    """Packs patches into a seventh of their size in float16.

    An embedding keeps 4 bits a number of its difference from the image's mean, which moves a logit
    by about 0.05. A token keeps only the projection that the calibrator reads.
    """

    def __init__(self, text_dims: int) -> None:
        with safe_open(MODEL_FILE, "np") as file:
            self._project = file.get_tensor("detector.calibrator.appearance.weight").astype("f4")
        self._restore = np.linalg.solve(self._project @ self._project.T, self._project)
        widths = {"nibbles": ("u1", text_dims // 2), "looks": ("i1", len(self._project))}
        widths |= {"corners": ("<u2", 4), "numbers": ("<f2", 4)}
        fields = [(name, kind, (PATCHES, width)) for name, (kind, width) in widths.items()]
        self._layout = np.dtype([("mean", "<f2", (text_dims,)), *fields])

    def pack(self, patches: Patches) -> bytes:
        mean = patches.embedded.mean(0, dtype=np.float32).astype(np.float16)
        offsets, step = _quantised(patches.embedded.astype(np.float32) - mean, 7)
        looks, look_step = _quantised(patches.tokens @ self._project.T, 127)
        low, high = np.split(offsets + 8, 2, 1)
        numbers = np.c_[step, look_step, patches.shift, patches.scale]
        parts = mean, low + 16 * high, looks, (patches.corners * STEPS).round(), numbers
        return np.array(parts, self._layout).tobytes()

    def unpack(self, arrays: bytes) -> Patches:
        mean, nibbles, looks, corners, numbers = np.frombuffer(arrays, self._layout)[0]
        step, look_step, shift, scale = numbers.astype(np.float32).T[..., None]
        embedded = (np.hstack([nibbles & 15, nibbles >> 4]) - np.float32(8)) * step
        embedded += mean.astype(np.float32)
        tokens = looks * look_step @ self._restore
        return Patches(tokens, corners / np.float32(STEPS), embedded, shift, scale)


def _quantised(rows: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
    steps = np.abs(rows).max(1, keepdims=True).clip(min=1e-6) / limit
    return (rows / steps).round(), steps


class FreeWords:
    """A `Matcher`. A sketch has the image's weight, then the best score of each default name and
    of each learnt predicate.

    Args:
        encoder: gives a backend that encodes, and is called only when there is an image to index.
    """

    shortlist = 40

    def __init__(self, encoder: Callable[[], BuiltInBackend]) -> None:
        self._encoder, self._backend = encoder, BuiltInBackend(encodes=False)
        self._own, self._defaults = self._backend.header.vocabulary, self._backend.own_names
        self._learnt = self._backend.capabilities.learnt_predicates
        self._codec = PatchCodec(self._defaults.shape[1])
        self._embed = lru_cache(64)(self._backend.names)
        self.read = QueryReader(self._own, self._learnt)

    @cached_property
    def _preprocess(self) -> Preprocessor:
        return Preprocessor(self._backend.header)

    def entries(self, images: Sequence[np.ndarray]) -> Iterator[Entry]:
        for image in images:
            patches = self._encoder().encode(self._preprocess(image))
            yield self.entry(patches, image.shape[1], image.shape[0])

    def entry(self, patches: Patches, width: int, height: int) -> Entry:
        """What to keep of an encoded image."""
        arrays = self._codec.pack(self._backend.compact(patches, PATCHES))
        stored = self._codec.unpack(arrays)
        found = self._backend.detector(**stored._asdict(), names=self._defaults)
        count = len(listed(self._learnt))
        each = np.eye(count, 2 * count + 1, dtype=np.float32), np.zeros(count, np.int64)
        scores = self._relate(found, self._defaults, Meanings(*each, self._meanings(ANY)[1].style))
        best = np.r_[found["query_probabilities"].max(0), scores.max((0, 1))]
        clutter = np.sort(best[: len(self._defaults)] ** 2)[:-2].sum()
        best = np.r_[1 / (1 + CLUTTER * clutter), best]
        sure = found["query_probabilities"]
        guesses = np.rec.fromarrays([sure.argmax(1), sure.max(1)], dtype=GUESS)
        return Entry(width, height, to_sketch(best), guesses.tobytes() + arrays)

    def _relate(self, found: dict, names: np.ndarray, predicates: Meanings) -> np.ndarray:
        """The score [N, N, P] of every triplet among the N entities of `found`."""
        related = self._backend.relations(**found, **predicates._asdict(), names=names)
        sure, (subjects, objects) = found["probabilities"].max(1), related["pairs"].T
        weights = sure[subjects] * sure[objects] * (subjects != objects)
        scores = sigmoid(related["predicate_logits"]) * weights[:, None]
        return scores.reshape(len(sure), len(sure), -1)

    def estimate(self, triplet: Triplet, sketches: Sketches) -> np.ndarray | float:
        names = tuple(name for name in triplet[::2] if name not in (ANY, ""))
        rough = math.prod(
            self._presence(name, sketches) for name in (self._embed(names) if names else ())
        )
        if not triplet.predicate or (names and triplet.predicate == ANY):
            return rough
        blend = self._meanings(triplet.predicate)[1].blend.max(0)
        shares = np.maximum(*blend[:-1].reshape(2, -1))
        parts = (
            shares[i] * sketches[1 + len(self._defaults) + i]
            for i in np.flatnonzero(shares).tolist()
        )
        held = sum(parts, blend[-1] / 100)
        return rough * held ** (PREDICATE_POWER if names else 1)

    def _presence(self, name: np.ndarray, sketches: Sketches) -> np.ndarray:
        """How surely [N] each image shows an embedded name, by the default names most like it."""
        cosines = self._defaults @ name
        nearest = np.argsort(-cosines)[:NEIGHBOURS]
        weights = np.exp((cosines[nearest] - cosines.max()) / TEMPERATURE)
        pairs = zip(nearest, weights / weights.sum(), strict=True)
        return reduce(
            np.multiply, (sketches[1 + i] ** weight for i, weight in pairs if weight > 0.01)
        )

    def _meanings(self, predicate: str) -> tuple[tuple[str, ...], Meanings]:
        predicates = self._own.predicates if predicate == ANY else (predicate,)
        return predicates, meanings(predicates, self._learnt)

    def match(self, triplets: Sequence[Triplet], entry: Entry) -> list[list[Place]]:
        ends = dict.fromkeys(name for triplet in triplets for name in triplet[::2] if name)
        labels = [name for name in ends if name != ANY]
        columns = {name: np.array([column]) for column, name in enumerate(labels)}
        patches = self._codec.unpack(entry.arrays[PATCHES * GUESS.itemsize :])
        names, scores = self._defaults[:0], np.zeros((PATCHES, 0), np.float32)
        if labels:
            names = self._embed(tuple(labels))
            # One at a time, since one man may be both the "man" and the "person" of a query.
            found = (self._backend.detector(**patches._asdict(), names=n[None]) for n in names)
            scores = np.hstack([each["query_probabilities"] for each in found])
        if ANY in ends:
            guesses = np.frombuffer(entry.arrays, GUESS, PATCHES)
            rows = np.unique(guesses["label"])
            columns[ANY] = len(labels) + np.arange(len(rows))
            labels += [self._own.entities[row] for row in rows]
            names = np.r_[names, self._defaults[rows]]
            scores = np.c_[scores, guesses["score"][:, None] * (guesses["label"][:, None] == rows)]
        scene = _Scene(patches.corners, names, scores)
        picks = {name: scene.best(columns[name]) for name in ends}

        def entity(pick: np.ndarray) -> Entity:
            patch, column = pick
            steps = scene.corners[patch] * STEPS
            return to_entity(labels[column], steps, scene.scores.item(patch, column), entry)

        def places(triplet: Triplet) -> Iterator[Place]:
            subjects = picks[triplet.subject]
            if not triplet.predicate:
                sure = scene.scores[*subjects.T]
                yield from (Place(float(sure[i]), entity(subjects[i])) for i in best_rows(sure))
                return
            objects, (predicates, meant) = picks[triplet.object], self._meanings(triplet.predicate)
            scores = self._relate(scene.entities(np.r_[subjects, objects]), scene.names, meant)
            distinct = scene.overlaps[np.ix_(subjects[:, 0], objects[:, 0])] < SAME_THING_IOU
            scores = scores[: len(subjects), len(subjects) :] * distinct[..., None]
            for row in best_rows(scores.max(2).ravel()):
                i, j = divmod(row, len(objects))
                score, predicate = float(scores[i, j].max()), predicates[scores[i, j].argmax()]
                yield Place(score, entity(subjects[i]), predicate, entity(objects[j]))

        return [list(places(triplet)) for triplet in triplets]


class _Scene:
    """One image's N patches, with `scores` [N, C] for C `names`. A pick is a patch and a name."""

    def __init__(self, corners: np.ndarray, names: np.ndarray, scores: np.ndarray) -> None:
        self.corners, self.names, self.scores = corners, names, scores
        self.overlaps = box_overlaps(corners)
        self._extents = np.c_[
            (corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]
        ]

    def best(self, columns: np.ndarray) -> np.ndarray:
        """The best picks [K, 2] for these names, each at a place of its own."""
        scores = self.scores[:, columns]
        order = np.argsort(-scores.max(1), kind="stable")
        repeats = np.triu(self.overlaps[order][:, order] > NMS_IOU, 1).any(0)
        kept = order[~repeats][: NAMED_BOXES if len(columns) == 1 else ANY_BOXES]
        return np.c_[kept, columns[scores[kept].argmax(1)]]

    def entities(self, picks: np.ndarray) -> dict[str, np.ndarray]:
        """The picks as the relation stage takes them."""
        patches, columns = picks.T
        probabilities = self.scores[patches] * (columns[:, None] == range(len(self.names)))
        return {"probabilities": probabilities, "boxes": self._extents[patches], "sources": patches}
