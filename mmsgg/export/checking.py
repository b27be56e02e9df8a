"""Compares an exported file's graphs with PyTorch's."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from mmsgg.errors import InputError
from mmsgg.export.network import DECODED
from mmsgg.graph.arrays import Columns, Relations
from mmsgg.inference.backends import Backend, Prepared, Request
from mmsgg.inference.backends.onnx import INPUT, OnnxBackend
from mmsgg.inference.boxes import corners
from mmsgg.inference.postprocessing import Decoded
from mmsgg.inference.preprocessing import Preprocessor

CHECKED_SIZES = (640, 480), (333, 500), (900, 160)
COMPARED = 50  # The best entities and triplets. Further down, a near tie decides what is listed.
# A score's relative error, and a box's as a share of the image. A near tie in NMS or a mask's
# threshold may still fall the other way.
TOLERANCE, AGREEING = 0.01, 0.9
# int8 must find most of the few best again, with the same labels and about the same boxes.
INT8_COMPARED, INT8_TOLERANCE, INT8_LOST = 10, 0.05, 0.5


def check(original: Backend, path: Path) -> dict[str, float]:
    """Reads the file as `predict` will. Returns the largest errors in what agrees."""
    exported, largest = OnnxBackend(path), dict[str, float]()
    for width, height in CHECKED_SIZES:
        image = Preprocessor(original.header)(pattern(width, height))
        expected, found = (_graph(backend, image) for backend in (original, exported))
        errors = {"entities": _errors(*map(_entity_rows, (expected, found)))}
        errors["triplets"] = _errors(*map(_triplet_rows, (expected, found)))
        if DECODED[0] in [output.name for output in exported.session.get_outputs()]:
            limit = getattr(original.postprocessor.decoder, "max_triplets", COMPARED)
            best = _triplet_rows(expected)[:limit]
            errors["decoded triplets"] = _errors(best, _triplet_rows(_in_file(exported, image)))
        for name, each in errors.items():
            if (agreeing := each[each <= TOLERANCE]).size < AGREEING * each.size:
                raise InputError(
                    f"{original.header.path}: on a {width}x{height} image, the export has only "
                    f"{agreeing.size} of PyTorch's best {each.size} {name}, so nothing was written"
                )
            largest[name] = max(largest.get(name, 0), float(agreeing.max(initial=0)))
    return largest


def check_int8(original: Backend, path: Path, images: Sequence[Prepared]) -> dict[str, float]:
    """The shares of PyTorch's best entities and triplets in `images` that an int8 file lacks."""
    backends = original, OnnxBackend(path)
    lost: dict[str, list[bool]] = {"entities": [], "triplets": []}
    for image in images:
        graphs = [_graph(backend, image) for backend in backends]
        for each, rows in zip(lost.values(), (_entity_rows, _triplet_rows), strict=True):
            expected, found = (rows(graph)[:, 1:] for graph in graphs)
            each += list(_errors(expected[:INT8_COMPARED], found) > INT8_TOLERANCE)
    shares = {name: float(sum(each) / max(len(each), 1)) for name, each in lost.items()}
    if max(shares.values()) > INT8_LOST:
        raise InputError(
            f"{original.header.path}: int8 loses {max(shares.values()):.0%} of PyTorch's best "
            f"{max(shares, key=shares.__getitem__)}, so nothing was written. Export it in fp32"
        )
    return {f"{name} lost to int8": share for name, share in shares.items()}


def pattern(width: int, height: int) -> np.ndarray:
    """Patches of colour, which give a detector edges to respond to."""
    patches = np.random.default_rng(0).integers(256, size=(5, 6, 3), dtype=np.uint8)
    return np.array(Image.fromarray(patches).resize((width, height), Image.Resampling.NEAREST))


def _graph(backend: Backend, image: Prepared) -> Decoded:
    """The decoded graph, with `places` [N, X]: each box, and the area of any mask."""
    graph = backend.postprocessor(next(backend([image], Request())))
    places = corners(graph.entities.extents).clip(0, 1)
    if "masks" in graph.entities:
        places = np.c_[places, graph.entities.masks.mean((1, 2))]
    return graph._replace(entities=graph.entities.having(places=places))


def _in_file(backend: OnnxBackend, image: Prepared) -> Decoded:
    labels, scores, boxes, triplets, ranked = backend.session.run(DECODED, {INPUT: image.pixels})
    relations = Relations(pairs=triplets[:, :2], labels=triplets[:, 2], scores=ranked)
    return Decoded(Columns(labels=labels, scores=scores, places=boxes.clip(0, 1)), relations)


def _entity_rows(graph: Decoded) -> np.ndarray:
    """[N, X] each entity's log score, label and place, best first."""
    entities = graph.entities[np.argsort(-graph.entities.scores)]
    return np.c_[np.log(entities.scores + 1e-12), entities.labels, entities.places]


def _triplet_rows(graph: Decoded) -> np.ndarray:
    """[T, 12] each triplet's log score, its three labels and its two boxes."""
    entities, relations, _ = graph
    labels = np.c_[relations.labels, entities.labels[relations.pairs]]
    return np.c_[np.log(relations.scores + 1e-12), labels, *entities.places[relations.pairs.T, :4]]


def _errors(expected: np.ndarray, found: np.ndarray) -> np.ndarray:
    """For each of the best `expected` rows, its distance to the nearest `found` one."""
    return np.abs(expected[:COMPARED, None] - found).max(2).min(1, initial=np.inf)
