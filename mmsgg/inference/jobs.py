"""Pictures made ready for the network, a little ahead of their use."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from PIL import Image
from torch import Tensor

from mmsgg.errors import InputError
from mmsgg.inference.given import Given
from mmsgg.inference.inputs import Source
from mmsgg.inference.selection import name_ids

# A thinner strip would be resized to no rows at all, so it is stretched to this shape first.
STRIP = 4096, 64


@dataclass
class Job:
    """A picture that is ready for the network."""

    source: Source
    inputs: Tensor
    sample: DetDataSample
    task: str = "sgdet"
    boxes: np.ndarray | None = None

    @property
    def weight(self) -> int:
        """Its input pixels, or more for a huge original, at whose size masks are returned."""
        height, width = self.sample.ori_shape
        return max(self.inputs[0].numel(), height * width // 8)


def load(source: Source, pipeline: Callable[[dict], dict]) -> Job:
    pixels = source.read()
    height, width = pixels.shape[:2]
    if max(height, width) * STRIP[1] > min(height, width) * STRIP[0]:
        size = STRIP if width > height else STRIP[::-1]
        pixels = np.array(Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR))
    packed = pipeline({"img": pixels, "img_id": source.image_id})
    sample = packed["data_samples"]
    x, y = sample.scale_factor
    scale = x * (pixels.shape[1] / width), y * (pixels.shape[0] / height)
    sample.set_metainfo({"ori_shape": (height, width), "scale_factor": scale})
    return Job(source, packed["inputs"], sample)


def with_boxes(job: Job, given: Given | None, classes: Sequence[str], limit: int) -> Job:
    """Makes the job one of relating at most `limit` given boxes."""
    try:
        if given is None:
            raise InputError("no boxes are given for it")
        job.boxes = given.checked_boxes(*job.sample.ori_shape[::-1])
        if len(job.boxes) > limit:
            raise InputError(f"it has {len(job.boxes)} boxes, and the model takes {limit}")
        labels, job.task = [0] * len(job.boxes), "sgcls"
        if given.labels is not None:
            labels = name_ids(given.labels, classes, "class")
            job.task = "predcls"
    except InputError as error:
        raise InputError(f"{job.source.name}: {error}") from error
    job.sample.gt_instances = InstanceData(
        bboxes=torch.from_numpy(job.boxes * np.tile(job.sample.scale_factor, 2)).float(),
        labels=torch.tensor(labels, dtype=torch.long),
    )
    return job


def ahead(work: Callable[[int], Job], count: int, lead: int) -> Iterator[Future[Job]]:
    """`work(0)` to `work(count - 1)`, run on a thread at most `lead` steps before their use."""
    pool, waiting = ThreadPoolExecutor(1), deque[Future[Job]]()
    try:
        for index in range(count):
            waiting.append(pool.submit(work, index))
            if len(waiting) > lead:
                yield waiting.popleft()
        yield from waiting
    finally:
        pool.shutdown(cancel_futures=True)
