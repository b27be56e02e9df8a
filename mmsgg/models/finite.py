"""Stops training at the first cost or loss that is not finite, and says where it arose."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import is_dataclass
from typing import Any

import torch
from mmdet.structures import DetDataSample, SampleList
from torch import Tensor

from mmsgg.errors import NonFiniteError

_COSTS: ContextVar[list[tuple[Mapping[str, Tensor], DetDataSample]]] = ContextVar("costs")


def total_cost(terms: Mapping[str, Tensor], sample: DetDataSample) -> Tensor:
    """The sum of one image's matching costs, which all have one shape.

    A check would wait for a GPU, so there the terms are only noted for `naming_costs`.
    """
    total = torch.stack(list(terms.values())).sum(0)
    if not total.is_cpu:
        _COSTS.get([]).append((terms, sample))
    elif not total.isfinite().all():
        _check_terms(terms, sample)
    return total


@contextmanager
def naming_costs() -> Iterator[None]:
    """If the matcher meets a cost that is not finite, this finds the term and the image."""
    token = _COSTS.set([])
    try:
        yield
    except NonFiniteError:
        for terms, sample in _COSTS.get():
            _check_terms(terms, sample)
        raise
    finally:
        _COSTS.reset(token)


def check_losses(losses: Mapping[str, Tensor], samples: SampleList, *outputs: Any) -> None:
    """Raises if a loss is not finite. Losses are sums over the batch, so the image at fault is
    found in the network's `outputs`."""
    if torch.stack([loss.detach() for loss in losses.values()]).isfinite().all():
        return
    batched = [tensor for tensor in _tensors(outputs) if tensor.shape[:1] == (len(samples),)]
    culprits = [
        sample
        for index, sample in enumerate(samples)
        if not all(tensor[index].isfinite().all() for tensor in batched)
    ]
    raise NonFiniteError(f"the loss {_broken(losses)} is not finite {_on(culprits or samples)}")


def _check_terms(terms: Mapping[str, Tensor], sample: DetDataSample) -> None:
    if names := _broken(terms):
        raise NonFiniteError(f"the matching cost {names} is not finite {_on([sample])}")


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
