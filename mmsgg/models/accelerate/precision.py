"""Fast mode: bf16 where the hardware has it."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch


def has_fast_bf16(device: str) -> bool:
    """Whether the hardware computes in bf16. Where it is emulated, it is slower than fp32."""
    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    # Private, and the only query that torch 2.6 has. A release that drops it gets fp32.
    return device == "cpu" and getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()


@contextmanager
def fast_mode(device: str) -> Iterator[None]:
    """The context for running a model fast on this type of device. Weights stay in fp32, and so do
    boxes, scores, losses and decoding."""
    with torch.autocast(device, torch.bfloat16) if has_fast_bf16(device) else nullcontext():
        yield
