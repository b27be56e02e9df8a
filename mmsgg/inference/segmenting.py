"""Masks for the boxes of any record, by Segment Anything, and a panoptic map made of them."""

import hashlib
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cache, lru_cache
from importlib import import_module
from pathlib import Path

import numpy as np
from filelock import FileLock
from PIL import Image
from pycocotools import mask as coco

from mmsgg import hub, masks
from mmsgg.formats.checks import check_picture_size, missing_pictures, refuse
from mmsgg.formats.pictures import read_picture
from mmsgg.graph import Annotations, Entity, SceneGraph
from mmsgg.graph.files import replacing
from mmsgg.inference.backends.onnx import open_session
from mmsgg.inference.progress import tracked

SAM = "facebook/sam-vit-base"
# Four of the encoder's windows. Its own 1024 pixels would be padded to five.
SIDE = 896
PADDING = 124, 116, 104  # The mean colour, which the encoder reads as zero.
MARGIN = 0.02  # Of a box's side. A mask is cut to its box, widened by this much.
KEPT_IMAGES = 4
GRAPHS = "encoder", "decoder"


class Segmenter:
    """SAM in ONNX Runtime. Its first use exports it to the user's cache, and needs the extra.

    No call changes it, so threads may share one.
    """

    def __init__(self, repo: str = SAM) -> None:
        self._encoder, self._decoder = map(open_session, _cached_graphs(repo))
        self._features = lru_cache(KEPT_IMAGES)(self._encode)

    def __call__(self, pixels: np.ndarray, graph: SceneGraph, stuff: Collection[str] = ()) -> None:
        """Gives a mask to each entity of `graph` that has none, and gives `graph` its `segments`.

        Args:
            pixels: the upright image, uint8 RGB [H, W, 3].
            stuff: the classes whose entities merge into one segment.
        """
        self.fill(pixels, graph.entities)
        if graph.segments is None:
            graph.segments = disjoint_segments(graph.entities, pixels.shape[:2], stuff)

    def fill(self, pixels: np.ndarray, entities: Sequence[Entity]) -> None:
        """Gives a mask to each entity that has none."""
        bare = [entity for entity in entities if entity.mask is None]
        for entity, mask in zip(bare, self.masks(pixels, [e.bbox for e in bare]), strict=True):
            entity.mask = masks.encode(mask)

    def masks(self, pixels: np.ndarray, boxes: Sequence[Sequence[float]]) -> Iterator[np.ndarray]:
        """Each box's boolean [H, W] mask. The image is encoded once, and only if there is a box."""
        height, width = pixels.shape[:2]
        size = [max(round(side * SIDE / max(height, width)), 1) for side in (width, height)]
        if len(boxes):
            square = Image.new("RGB", (SIDE, SIDE), PADDING)
            square.paste(Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR))
            features = self._features(square.tobytes())
        scale = np.tile(np.divide(size, (width, height)), 2)
        for box in map(np.array, boxes):
            inputs = {"features": features, "box": (box * scale).astype(np.float32)}
            (logits,) = self._decoder.run(None, inputs)
            yield _in_box(logits, box, scale * len(logits) / SIDE, (height, width))

    def _encode(self, square: bytes) -> np.ndarray:
        pixels = np.frombuffer(square, np.uint8).reshape(SIDE, SIDE, 3)
        return self._encoder.run(None, {"pixels": pixels})[0]


@cache
def shared_segmenter() -> Segmenter:
    """One for the process, since it takes a second and 200 MB to load."""
    return Segmenter()


def with_masks(labels: Annotations) -> Annotations:
    """The same labels, in which every entity has a mask. As panoptic training needs, the new ones
    overlap no other."""
    refuse(list(missing_pictures(labels)))

    def masked(index: int) -> SceneGraph:
        graph, pixels = labels[index], read_picture(labels.picture_path(index))
        check_picture_size(labels, graph, *pixels.shape[1::-1])
        graph.height, graph.width = pixels.shape[:2]
        given = [entity.mask is not None for entity in graph.entities]
        shared_segmenter().fill(pixels, graph.entities)
        things = [entity.label not in labels.vocabulary.stuff for entity in graph.entities]
        owners = _owners(graph.entities, pixels.shape[:2], list(zip(given, things, strict=True)))
        for row, entity in enumerate(graph.entities):
            entity.mask = entity.mask if given[row] else masks.encode(owners == row)
        return graph

    graphs = map(masked, tracked(range(len(labels)), "Making masks"))
    return Annotations(labels.vocabulary, graphs, labels.path, labels.pictures)


def _cached_graphs(repo: str) -> list[Path]:
    recipe = Path(__file__).parents[1] / "export" / "sam.py"
    key = hashlib.sha256(f"{repo} {hub.PINNED.get(repo)} {SIDE}".encode() + recipe.read_bytes())
    folder = hub.cache_folder() / "sam" / key.hexdigest()[:16]
    encoder, decoder = (folder / f"{name}.onnx" for name in GRAPHS)
    if not encoder.is_file():
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "lock"):
            if not encoder.is_file():  # Another process may have made it meanwhile.
                print("Preparing SAM for masks, once. That takes a minute.", file=sys.stderr)
                with replacing(encoder) as first, replacing(decoder) as second:
                    import_module("mmsgg.export.sam").export_sam(repo, SIDE, first, second)
    return [encoder, decoder]


def _in_box(logits: np.ndarray, box: np.ndarray, scale: np.ndarray, shape: tuple) -> np.ndarray:
    """The mask [H, W] of `logits`, whose cells are `scale` times the image's pixels.

    Only the box is upsampled. Where SAM finds nothing in it, the mask is the box.
    """
    mask, margin = np.zeros(shape, bool, order="F"), 1 + MARGIN * (box[2:] - box[:2])
    wide = np.r_[np.floor(box[:2] - margin), np.ceil(box[2:] + margin)].clip(0, shape[::-1] * 2)
    x1, y1, x2, y2 = wide.astype(int).tolist()
    if x1 < x2 and y1 < y2:
        cells = tuple((wide * scale).clip(0, len(logits)).tolist())
        part = Image.fromarray(logits).resize((x2 - x1, y2 - y1), Image.Resampling.BILINEAR, cells)
        mask[y1:y2, x1:x2] = np.asarray(part) > 0
    if not mask.any():
        x1, y1, x2, y2 = np.r_[np.floor(box[:2]), np.ceil(box[2:])].clip(0).astype(int).tolist()
        mask[y1:y2, x1:x2] = True
    return mask


def disjoint_segments(
    entities: Sequence[Entity], shape: tuple, stuff: Collection[str] = ()
) -> list[Entity]:
    """A panoptic map of the entities' masks, in which stuff of one class merges. An entity that
    wins no pixel is left out."""
    owners = _owners(entities, shape, [entity.label not in stuff for entity in entities])
    groups = defaultdict(list)
    for row, entity in enumerate(entities):
        groups[entity.label if entity.label in stuff else row].append(row)
    segments = []
    for rows in groups.values():
        if (won := np.isin(owners, rows)).any():
            first, rle = entities[rows[0]], masks.encode(won)
            x, y, width, height = coco.toBbox(masks.to_coco(rle, *shape)).tolist()
            segments.append(Entity(first.label, (x, y, x + width, y + height), first.score, rle))
    return segments


def _owners(entities: Sequence[Entity], shape: tuple, ranks: Sequence) -> np.ndarray:
    """[H, W] the entity that wins each pixel, or -1. The higher rank wins and, within a rank, the
    smaller mask, as a hat does on its wearer."""
    rles = [masks.to_coco(entity.mask or [], *shape) for entity in entities]
    owners = np.full(shape, -1, np.int16, order="F")
    for row in sorted(range(len(rles)), key=lambda row: (ranks[row], -int(coco.area(rles[row])))):
        np.copyto(owners, row, where=coco.decode(rles[row]).view(bool))
    return owners
