"""Weights from a Mask2Former checkpoint that stock mmdet saved or published."""

import re
from collections.abc import Mapping, Sequence
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

import torch
from mmengine.logging import print_log
from torch import Tensor

from mmsgg.errors import DownloadError, InputError
from mmsgg.models.pretrained.loading import carry_rows, load_strictly, report_rows
from mmsgg.registry import TASK_UTILS
from mmsgg.upstream.pickles import load_pickle

CLASS_LAYER = "panoptic_head.cls_embed"
QUERY_TABLES = ("panoptic_head.query_embed.weight", "panoptic_head.query_feat.weight")


def fetch(checkpoint: str) -> Path:
    """A local file, or a URL's copy in torch's cache, where mmdet keeps its downloads too."""
    url = urlparse(checkpoint)
    if url.scheme not in ("http", "https"):
        if not (path := Path(checkpoint).expanduser()).is_file():
            raise InputError(f"model.pretrained.checkpoint: {checkpoint}: no such file")
        return path
    path = Path(torch.hub.get_dir(), "checkpoints", Path(url.path).name)
    if not path.is_file():
        path.parent.mkdir(parents=True, exist_ok=True)
        # OpenMMLab ends each name with the start of the file's SHA-256.
        digest = re.search(r"-([0-9a-f]{8})$", path.stem)
        try:
            torch.hub.download_url_to_file(checkpoint, str(path), digest[1] if digest else None)
        except (OSError, HTTPException, RuntimeError) as error:
            raise DownloadError(
                f"cannot download {checkpoint} ({error}). Without a network, copy that file to "
                f"{path.parent}, or pass --cfg-options model.pretrained.checkpoint=FILE"
            ) from error
    return path


@TASK_UTILS.register_module()
class MMDetMask2Former:
    """A trained Mask2Former. Classes keep their weights by name, so their order cannot go wrong.

    Where the file has more queries than the model, the first ones are kept.

    Args:
        checkpoint: a path or a URL.
        synonyms: from the data's class names to the checkpoint's.
        classes: the checkpoint's names, in order. By default those that it stores or, if it
            stores none and has as many classes, those of mmdet's COCO panoptic data set.
    """

    def __init__(
        self,
        checkpoint: str,
        synonyms: Mapping[str, str] | None = None,
        classes: Sequence[str] | None = None,
    ) -> None:
        self.checkpoint = checkpoint
        self.synonyms = dict(synonyms or {})
        self.classes = classes

    def load_into(self, model: Any) -> None:
        path = fetch(self.checkpoint)
        if model.vocabulary is None:
            raise InputError(f"classes carry over from {path} by name: call set_vocabulary")
        content = load_pickle(path, with_logs=True)
        stored = content.get("state_dict", content)
        weights = {k.removeprefix("module."): v for k, v in stored.items() if torch.is_tensor(v)}
        if all(f"{CLASS_LAYER}.{part}" in weights for part in ("weight", "bias")):
            known = self._source_classes(content, len(weights[f"{CLASS_LAYER}.bias"]) - 1, path)
            self._carry_classes(weights, known, model.vocabulary.entities, path.name)
        wanted = model.detector.panoptic_head.num_queries
        for name in weights.keys() & QUERY_TABLES:
            if len(weights[name]) > wanted:
                print_log(
                    f"{name} keeps the first {wanted} of {len(weights[name])} rows", "current"
                )
                weights[name] = weights[name][:wanted]
        load_strictly(model.detector, weights, str(path))

    def _source_classes(self, content: dict, count: int, path: Path) -> Sequence[str]:
        from mmdet.datasets import CocoPanopticDataset  # Slow to import, and seldom needed.

        meta = content.get("meta", {})
        names = meta | (meta.get("dataset_meta") or {})
        stated = self.classes or names.get("classes") or names.get("CLASSES")
        known = stated or CocoPanopticDataset.METAINFO["classes"]
        if not isinstance(known, list | tuple) or len(known) != count:
            raise InputError(
                f"{path} has {count} classes, and does not name that many. List their names, "
                "in order, as model.pretrained.classes"
            )
        return known

    def _carry_classes(
        self, weights: dict[str, Tensor], known: Sequence[str], names: Sequence[str], source: str
    ) -> None:
        wanted = [self.synonyms.get(name, name) for name in names]
        rows = {row: known.index(name) for row, name in enumerate(wanted) if name in known}
        report_rows(names, rows, "classes", source)
        for name in f"{CLASS_LAYER}.weight", f"{CLASS_LAYER}.bias":
            # A new class starts as the average one, and "no object" stays last.
            average = weights[name][:-1].mean(0)
            fresh = average.expand(len(names) + 1, *average.shape)
            weights[name] = carry_rows(fresh, weights[name], rows | {len(names): len(known)})
