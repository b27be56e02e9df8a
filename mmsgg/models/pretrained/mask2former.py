"""Weights from a trained Mask2Former, as mmdet or `transformers` saves it."""

import hashlib
import logging
import re
from collections.abc import Mapping, Sequence
from http.client import HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlparse

import torch
from mmengine.logging import print_log
from torch import Tensor

from mmsgg.errors import DownloadError, InputError
from mmsgg.models.adapters.query_selection import SpareQueries
from mmsgg.models.pretrained.loading import carry_classes, load_strictly
from mmsgg.models.pretrained.mask2former_hub import read_hub_mask2former
from mmsgg.registry import TASK_UTILS
from mmsgg.upstream.pickles import load_pickle

CLASS_LAYER = "panoptic_head.cls_embed"
QUERY_TABLES = ("panoptic_head.query_embed", "panoptic_head.query_feat")
OPTION = "--cfg-options model.pretrained.checkpoint"


def read_checkpoint(checkpoint: str) -> tuple[dict[str, Tensor], Sequence[str] | None]:
    """The detector's weights under mmdet's names, and the class names that come with them."""
    path = Path(checkpoint).expanduser()
    if urlparse(checkpoint).scheme in ("http", "https"):
        path = _download(checkpoint)
    elif path.is_dir() or (not path.exists() and re.fullmatch(r"[\w-]+/[\w-]+", checkpoint)):
        advice = (
            f"Without a network, copy the model's files into a folder, and pass {OPTION}=FOLDER"
        )
        return read_hub_mask2former(str(path) if path.is_dir() else checkpoint, advice)
    elif not path.is_file():
        raise InputError(f"model.pretrained.checkpoint: {checkpoint}: no such file")
    content = load_pickle(path, with_logs=True)
    stored, meta = content.get("state_dict", content), content.get("meta", {})
    weights = {k.removeprefix("module."): v for k, v in stored.items() if torch.is_tensor(v)}
    names = meta | (meta.get("dataset_meta") or {})
    return weights, names.get("classes") or names.get("CLASSES")


def _download(url: str) -> Path:
    """The file's copy in torch's cache, where mmdet keeps its downloads too."""
    path = Path(torch.hub.get_dir(), "checkpoints", Path(urlparse(url).path).name)
    if path.is_file():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=path.parent) as scratch:
        fresh = Path(scratch, path.name)
        try:
            torch.hub.download_url_to_file(url, str(fresh))
            load_pickle(fresh, with_logs=True)  # A cut or foreign file must not enter the cache.
        except (OSError, HTTPException, InputError) as error:
            raise DownloadError(
                f"cannot download {url} ({error}). Copy that file to {path.parent}, or pass "
                f"{OPTION}=FILE. For a Swin backbone, FILE may be a model on huggingface.co, such "
                "as facebook/mask2former-swin-large-coco-panoptic"
            ) from error
        fresh.replace(path)
    # OpenMMLab's names end with the start of a SHA-256. mmdet never checks it, so it may be stale.
    if stated := re.search(r"-([0-9a-f]{8})$", path.stem):
        with path.open("rb") as file:
            if not hashlib.file_digest(file, "sha256").hexdigest().startswith(stated[1]):
                print_log(
                    f"{path} is whole, but its hash is not its name's", "current", logging.WARNING
                )
    return path


@TASK_UTILS.register_module()
class MMDetMask2Former:
    """A trained Mask2Former. Classes keep their weights by name, so their order cannot go wrong.

    Args:
        checkpoint: the path or URL of mmdet's file, or a `transformers` model with a Swin
            backbone, as its name on huggingface.co or its folder.
        synonyms: from the data's class names to the checkpoint's.
        classes: the checkpoint's names, in order. By default those that it stores or, if it
            stores none and has as many classes, those of mmdet's COCO panoptic data set.
        selection_images: if the checkpoint has more queries than the model, training keeps those
            that best match the entities of this many images. With 0 it keeps the first ones.
    """

    def __init__(
        self,
        checkpoint: str,
        synonyms: Mapping[str, str] | None = None,
        classes: Sequence[str] | None = None,
        selection_images: int = 500,
    ) -> None:
        self.checkpoint = checkpoint
        self.synonyms = dict(synonyms or {})
        self.classes = classes
        self.selection_images = selection_images

    def load_into(self, model: Any) -> None:
        weights, stated = read_checkpoint(self.checkpoint)
        if model.vocabulary is None:
            raise InputError(
                f"classes carry over from {self.checkpoint} by name: call set_vocabulary"
            )
        if all(f"{CLASS_LAYER}.{part}" in weights for part in ("weight", "bias")):
            known = self._source_classes(stated, len(weights[f"{CLASS_LAYER}.bias"]) - 1)
            names, source = model.vocabulary.entities, Path(self.checkpoint).name
            carry_classes(weights, CLASS_LAYER, names, known, self.synonyms, source)
        spare, wanted = {}, model.detector.panoptic_head.num_queries
        for table in QUERY_TABLES:
            if len(rows := weights.get(f"{table}.weight", torch.empty(0))) > wanted:
                spare[model.detector.get_submodule(table)] = rows
                weights[f"{table}.weight"] = rows[:wanted]
        own = model.detector.state_dict()
        indices = [name for name in own if name.endswith("relative_position_index")]
        load_strictly(model.detector, weights, self.checkpoint, fresh=indices)
        if spare and self.selection_images:
            images = self.selection_images
            model.adapter.spare_queries = SpareQueries(spare, model.data_preprocessor, images)

    def _source_classes(self, stated: Sequence[str] | None, count: int) -> dict[str, int]:
        from mmdet.datasets import CocoPanopticDataset  # Slow to import, and seldom needed.

        known = self.classes or stated or CocoPanopticDataset.METAINFO["classes"]
        if not isinstance(known, list | tuple) or len(known) != count:
            raise InputError(
                f"{self.checkpoint} has {count} classes, and does not name that many. List their "
                "names, in order, as model.pretrained.classes"
            )
        return {str(name): row for row, name in enumerate(known)}
