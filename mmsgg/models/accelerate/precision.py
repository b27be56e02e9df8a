"""Fast mode: bf16 where the hardware has it, and for prediction on other CPUs int8."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

import torch

from mmsgg.models.accelerate.int8 import Int8, has_kernels

#: Whether this thread is in `fast_mode`, for a part that has a fast form of its own.
IS_FAST = ContextVar("fast", default=False)


def has_fast_bf16(device: str) -> bool:
    """Whether the hardware computes in bf16. Where it is emulated, it is slower than fp32."""
    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    # Private, and the only query that torch 2.6 has. A release that drops it gets fp32.
    return device == "cpu" and getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()


def fast_precision(device: str) -> str:
    """What `fast_mode` predicts in. bf16 is closer to fp32 than int8 is, and about as fast."""
    if has_fast_bf16(device):
        return "bf16"
    return "int8" if device == "cpu" and has_kernels() else "fp32"


@contextmanager
def fast_mode(device: str, int8: Int8 | None = None) -> Iterator[None]:
    """The context for running a model fast on this type of device. Weights stay in fp32, and so do
    boxes, scores, losses and decoding. Without the model's `int8`, it is bf16 or nothing."""
    precision: AbstractContextManager = nullcontext()
    if has_fast_bf16(device):
        precision = torch.autocast(device, torch.bfloat16)
    elif int8 and fast_precision(device) == "int8":
        precision = int8()
    token = IS_FAST.set(True)
    try:
        with precision:
            yield
    finally:
        IS_FAST.reset(token)
