"""The two ends of a pipeline: from a record to arrays, and from arrays to a DetDataSample.

Between them, `results` has mmdet's keys, and `gt_relations`: int [R, 4], of subject position,
object position, predicate, and 1 if the relation is ignored.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from mmcv.transforms import BaseTransform
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import HorizontalBoxes, get_box_tensor
from mmdet.structures.mask import BitmapMasks
from mmengine.structures import InstanceData

from mmsgg import masks
from mmsgg.errors import InputError
from mmsgg.formats.checks import reconcile_size
from mmsgg.formats.pictures import read_picture
from mmsgg.graph import SceneGraph
from mmsgg.graph.annotations import NO_MASK
from mmsgg.graph.limits import MAX_MASK_BYTES
from mmsgg.registry import TRANSFORMS

META_KEYS = (
    *("img_id", "img_path", "ori_shape", "img_shape", "scale_factor"),
    *("flip", "flip_direction", "gt_graph"),
)


@TRANSFORMS.register_module()
class LoadPicture(BaseTransform):
    """Reads `img_path` as upright RGB, unless `img` is already there."""

    keeps_relations = True

    def transform(self, results: dict) -> dict:
        if results.get("img") is None:
            results["img"] = read_picture(results["img_path"])
        results["img_shape"] = results["ori_shape"] = height, width = results["img"].shape[:2]
        graph, published = results.get("graph"), results.get("published", False)
        if graph and (cause := reconcile_size(graph, width, height, published)):
            raise InputError(f"{results['img_path']}: image {results['img_id']!r}: {cause}")
        return results


def mask_fault(graph: SceneGraph, width: int, height: int, needed: bool) -> str | None:
    """Why a record's masks do not serve an image of this size. `needed` asks for all of them."""
    if needed and len(graph.entities) * height * width > MAX_MASK_BYTES:
        return (
            f"its {len(graph.entities):,} masks of {width}x{height} have more than the limit of "
            f"{MAX_MASK_BYTES:,} pixels in all"
        )
    for i, entity in enumerate(graph.entities):
        if entity.mask is None:
            if needed:
                return f"entity {i}: {NO_MASK}"
        # The reader has checked the mask against any size that the record states.
        elif not (graph.height and graph.width) and (
            why := masks.fault(entity.mask, height, width)
        ):
            return f"entity {i}: {why}"
    return None


@lru_cache(maxsize=16)
def _ids(names: tuple[str, ...]) -> dict[str, int]:
    return {name: i for i, name in enumerate(names)}


@TRANSFORMS.register_module()
class LoadSceneGraph(BaseTransform):
    """Turns the record into boxes, labels, relations and, with `with_mask`, masks.

    It does nothing where there is no record, so a test pipeline also serves for prediction.
    """

    keeps_relations = True
    needs_annotations = True

    def __init__(self, with_mask: bool = False) -> None:
        self.with_mask = with_mask

    def transform(self, results: dict) -> dict:
        if "graph" not in results:
            return results
        graph, vocabulary = results["graph"], results["vocabulary"]
        classes, predicates = _ids(vocabulary.entities), _ids(vocabulary.predicates)
        boxes = np.array([entity.bbox for entity in graph.entities], np.float32).reshape(-1, 4)
        ignored = results.get("ignored_relations", ())
        rows = [
            (r.subject, r.object, predicates[r.predicate], i in ignored)
            for i, r in enumerate(graph.relations)
        ]
        results["gt_bboxes"] = HorizontalBoxes(torch.from_numpy(boxes), clone=False)
        results["gt_bboxes_labels"] = np.array([classes[e.label] for e in graph.entities], np.int64)
        results["gt_relations"] = np.array(rows, np.int64).reshape(-1, 4)
        if self.with_mask:
            results["gt_masks"] = _bitmaps(graph, results["img_path"], *results["ori_shape"])
        return results


def _bitmaps(graph: SceneGraph, path: str, height: int, width: int) -> BitmapMasks:
    if cause := mask_fault(graph, width, height, needed=True):
        raise InputError(f"{path}: image {graph.key!r}: {cause}")
    pixels = np.empty((len(graph.entities), height, width), np.uint8)
    for i, entity in enumerate(graph.entities):
        assert entity.mask is not None
        pixels[i] = masks.decode(entity.mask, height, width)
    return BitmapMasks(pixels, height, width)


@TRANSFORMS.register_module()
class PackSceneGraph(BaseTransform):
    """Gives `inputs`, RGB [3, H, W], and `data_samples`, with whatever labels were loaded."""

    keeps_relations = True

    def __init__(self, meta_keys: Sequence[str] = ()) -> None:
        self.meta_keys = (*META_KEYS, *meta_keys)

    def transform(self, results: dict) -> dict:
        known = {"scale_factor": (1.0, 1.0), "img_path": None, **results}
        sample = DetDataSample()
        # The constructor would deep-copy the record; set_field does not.
        for key in self.meta_keys:
            if key in known:
                sample.set_field(known[key], key, field_type="metainfo")
        if "gt_relations" in results:
            sample.gt_instances = InstanceData(
                bboxes=get_box_tensor(results["gt_bboxes"]),
                labels=torch.from_numpy(results["gt_bboxes_labels"]),
            )
            if "gt_masks" in results:
                sample.gt_instances.masks = results["gt_masks"]
            rows = torch.from_numpy(results["gt_relations"])
            sample.gt_relations = InstanceData(
                pairs=rows[:, :2].clone(), labels=rows[:, 2].clone(), ignored=rows[:, 3].bool()
            )
        inputs = torch.from_numpy(results["img"].transpose(2, 0, 1).copy())
        return {"inputs": inputs, "data_samples": sample}
