"""Stops training at the first cost or loss that is not finite, and says where it arose."""

from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass
from typing import Any

import torch
from mmdet.structures import DetDataSample, SampleList
from torch import Tensor

from mmsgg.errors import NonFiniteError


def total_cost(terms: Mapping[str, Tensor], sample: DetDataSample) -> Tensor:
    """The sum of one image's matching costs, which all have one shape."""
    total = torch.stack(list(terms.values())).sum(0)
    if not total.isfinite().all():
        raise NonFiniteError(f"the matching cost {_broken(terms)} is not finite {_on([sample])}")
    return total


def check_losses(losses: Mapping[str, Tensor], samples: SampleList, *outputs: Any) -> None:
    """Losses are batch sums, so the network's `outputs` serve to find the image at fault."""
    if torch.stack([loss.detach() for loss in losses.values()]).isfinite().all():
        return
    batched = [tensor for tensor in _tensors(outputs) if tensor.shape[:1] == (len(samples),)]
    culprits = [
        sample
        for index, sample in enumerate(samples)
        if not all(tensor[index].isfinite().all() for tensor in batched)
    ]
    raise NonFiniteError(f"the loss {_broken(losses)} is not finite {_on(culprits or samples)}")


def _broken(terms: Mapping[str, Tensor]) -> str:
    return ", ".join(name for name, value in terms.items() if not value.isfinite().all())


def _on(samples: SampleList) -> str:
    return "on image " + " or ".join(repr(sample.get("img_id")) for sample in samples)


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif is_dataclass(value):
        yield from _tensors([part for name, part in vars(value).items() if name != "raw"])
    elif isinstance(value, list | tuple):
        for part in value:
            yield from _tensors(part)
