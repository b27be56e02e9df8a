"""mmdet's flip, resize, crop and filter, wrapped so that relations stay on the same objects."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from mmdet.datasets.transforms import FilterAnnotations, RandomCrop, RandomFlip, Resize

from mmsgg.errors import InputError, suggestion
from mmsgg.graph.arrays import Relations
from mmsgg.inference.preprocessing import detr_size
from mmsgg.registry import TRANSFORMS

_SIDES = {"left": "right", "links": "rechts", "gauche": "droite", "izquierda": "derecha"}
_OTHER_SIDE = {
    case(a): case(b)
    for pair in (*_SIDES.items(), ("左", "右"))
    for a, b in (pair, pair[::-1])
    for case in (str.lower, str.title, str.upper)
}
# The words of "left of", "left_of", "isLeftOf" and "LEFT-OF", and single Chinese characters.
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|[左右]")
_CROP_TRIES = 10


@lru_cache(maxsize=16)
def _mirrored_ids(names: tuple[str, ...], swap: tuple[tuple[str, ...], ...]) -> np.ndarray:
    """int [N]: what each label becomes in a mirror; -1 if that is not in the vocabulary."""
    given = {a: b for pair in swap for a, b in (pair, pair[::-1])}
    ids = {name: i for i, name in enumerate(names)}
    twins = (
        given.get(name) or _WORD.sub(lambda word: _OTHER_SIDE.get(word[0], word[0]), name)
        for name in names
    )
    return np.array([ids.get(twin, -1) for twin in twins], np.int64)


@TRANSFORMS.register_module()
class SceneGraphFlip(RandomFlip):
    """Mirrors the image, and swaps "left" and "right" in predicates and entity classes.

    `swap` lists further pairs of names that a mirror exchanges. An image is left as it is if
    one of its labels has a side and the vocabulary lacks the other side.
    """

    keeps_relations = True

    def __init__(self, prob: float = 0.5, swap: Sequence[Sequence[str]] = ()) -> None:
        super().__init__(prob=float(prob), direction="horizontal")
        self.swap = tuple(map(tuple, swap))
        if any(len(pair) != 2 for pair in self.swap):
            raise InputError("SceneGraphFlip: swap is a list of pairs of names")

    def _flip(self, results: dict) -> None:
        if "gt_relations" in results:
            vocabulary, relations = results["vocabulary"], results["gt_relations"].copy()
            for name in (name for pair in self.swap for name in pair):
                if name not in (known := vocabulary.entities + vocabulary.predicates):
                    hint = suggestion(name, known)
                    raise InputError(f"SceneGraphFlip: {name!r} is not in the vocabulary{hint}")
            labels = _mirrored_ids(vocabulary.entities, self.swap)[results["gt_bboxes_labels"]]
            relations[:, 2] = _mirrored_ids(vocabulary.predicates, self.swap)[relations[:, 2]]
            if (labels < 0).any() or (relations[:, 2] < 0).any():
                results.update(flip=False, flip_direction=None)
                return
            results.update(gt_bboxes_labels=labels, gt_relations=relations)
        super()._flip(results)


@TRANSFORMS.register_module()
class DETRResize(Resize):
    """The resize of DETR's own code, which RelTR and EGTR were tested with. It fits the image into
    `scale` with Pillow's bilinear filter, and rounds the longer side down."""

    keeps_relations = True

    def __init__(self, scale: tuple[int, int]) -> None:
        super().__init__(scale, backend="pillow")

    def _resize_img(self, results: dict) -> None:
        height, width = results["img"].shape[:2]
        results["scale"] = detr_size(width, height, self.scale)
        super()._resize_img(results)


def _reindexed(transform: Callable[[dict], dict], results: dict) -> dict:
    """Runs a transform that drops entities, on a copy, and renumbers the relations.

    mmdet filters labels along with boxes, so positions that pose as labels show what was kept.
    """
    if "gt_relations" not in results:
        return transform(dict(results))
    labels, rows = results["gt_bboxes_labels"], results["gt_relations"]
    posing = {"gt_bboxes_labels": np.arange(len(labels)), "gt_bboxes": results["gt_bboxes"].clone()}
    results = transform(results | posing)
    kept = results["gt_bboxes_labels"]
    left = Relations(pairs=rows[:, :2], rest=rows[:, 2:]).among(kept)
    rows = np.column_stack([left.pairs, left.rest])
    return results | {"gt_bboxes_labels": labels[kept], "gt_relations": rows}


@TRANSFORMS.register_module()
class SceneGraphFilter(FilterAnnotations):
    """mmdet's FilterAnnotations. An entity's relations go with it, and the image always stays."""

    keeps_relations = True

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(keep_empty=False, **kwargs)

    def transform(self, results: dict) -> dict:
        return _reindexed(super().transform, results) if "gt_bboxes" in results else results


@TRANSFORMS.register_module()
class SceneGraphCrop(RandomCrop):
    """mmdet's RandomCrop. Entities whose box or mask is cut away go, with their relations.

    Unless `allow_negative_crop` is set, a crop that leaves no entity is drawn again, and after
    ten such draws the image stays whole.
    """

    keeps_relations = True

    def __init__(self, *args: Any, allow_negative_crop: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, allow_negative_crop=True, **kwargs)
        self.needs_entity = not allow_negative_crop
        self.drop_empty_masks = SceneGraphFilter(by_box=False, by_mask=True)

    def transform(self, results: dict) -> dict:
        needs_entity = self.needs_entity and len(results.get("gt_bboxes", ())) > 0
        for _ in range(_CROP_TRIES):
            cropped = _reindexed(super().transform, results)
            if "gt_masks" in cropped:
                cropped = self.drop_empty_masks(cropped)
            if not needs_entity or len(cropped["gt_bboxes"]):
                return cropped
        return results
