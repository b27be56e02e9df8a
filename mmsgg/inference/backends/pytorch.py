"""Runs a model file or a checkpoint in PyTorch."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mmsgg.errors import InputError
from mmsgg.inference.backends import Prepared, Proposals, Request
from mmsgg.modelfile.header import Header
from mmsgg.modelfile.loading import read_model
from mmsgg.models.accelerate.int8 import Int8
from mmsgg.models.accelerate.precision import fast_mode

# isort: split
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData

# A batch ends at this many network-input pixels. A CPU gains nothing from batching photographs.
CPU_PIXELS, GPU_PIXELS = 200_000, 4_000_000


class TorchBackend:
    """The arguments are those of `SceneGraphInferencer`."""

    def __init__(self, path: Path, device: Any = None, fast: bool | None = None) -> None:
        self.device, self.fast = _usable(device), fast
        stored = read_model(path)
        self.model = stored.build().to(self.device)
        self.int8 = Int8(self.model)
        # Without the weights, which the model has copied.
        self.header = Header(stored.path, stored.config, stored.vocabulary, stored.predicate_counts)
        self.header.learnt_from = stored.learnt_from
        more = getattr(self.model.relation_head, "capabilities", {})
        self.capabilities = replace(self.model.capabilities, **more)
        self.postprocessor = self.model.postprocessor()
        self.batch_pixels = CPU_PIXELS if self.device.type == "cpu" else GPU_PIXELS

    def __call__(self, images: Sequence[Prepared], request: Request) -> Iterator[Proposals]:
        for _, group in groupby(images, self._group):
            yield from self._run(list(group), request)

    def _is_fast(self) -> bool:
        """bf16 costs a ResNet half a point of recall, so a detector must ask for it by default."""
        if self.fast is not None:
            return self.fast
        return self.device.type == "cpu" and getattr(self.model.detector, "fast_by_default", False)

    def _group(self, image: Prepared) -> object:
        """Neighbours in a batch run together if this is the same for them. bf16 rounds an image
        differently in a batch."""
        return id(image) if self.fast is None and self._is_fast() else image.task

    def _run(self, images: list[Prepared], request: Request) -> list[Proposals]:
        inputs = [torch.from_numpy(image.pixels) for image in images]
        samples = [_sample(image, request) for image in images]
        fast = fast_mode(self.device.type, self.int8 if self.fast else None)  # int8 is on request.
        precision = fast if self._is_fast() else nullcontext()
        with torch.inference_mode(), precision, self.header.naming_faults("does not run"):
            data = self.model.data_preprocessor({"inputs": inputs, "data_samples": samples})
            return self.model.propose(data["inputs"], data["data_samples"], images[0].task, request)


def _sample(image: Prepared, request: Request) -> DetDataSample:
    original, resized, _, scale = image.sizes
    meta = {"img_id": "", "ori_shape": original, "img_shape": resized, "scale_factor": scale}
    sample = DetDataSample(metainfo=meta)
    if request.vocabulary is not None:  # The constructor would copy it.
        sample.set_field(request.vocabulary, "vocabulary", field_type="metainfo")
    if image.boxes is not None:
        labels = np.zeros(len(image.boxes)) if image.labels is None else image.labels
        sample.gt_instances = InstanceData(
            bboxes=torch.from_numpy(image.boxes * np.tile(scale, 2)).float(),
            labels=torch.from_numpy(labels).long(),
        )
    return sample


def _usable(device: Any) -> torch.device:
    try:
        chosen = device or ("cuda" if torch.cuda.is_available() else "cpu")
        return torch.empty(0, device=chosen).device
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"the device {device!r} cannot be used: {cause}") from error
