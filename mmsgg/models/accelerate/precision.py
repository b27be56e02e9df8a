"""Fast mode: bf16 where the hardware has it, and memory that is used again."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache

import torch

# glibc's `mallopt` settings, and their values in bytes.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
KEPT_FREE, LARGEST_KEPT = 2**30, 2**28


def has_fast_bf16(device: str) -> bool:
    """Whether the hardware computes in bf16. Where it is emulated, it is slower than fp32."""
    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device == "cpu" and torch.cpu._is_avx512_bf16_supported()


@contextmanager
def fast_mode(device: str) -> Iterator[None]:
    """The context for running a model fast on this type of device. Weights stay in fp32, and so do
    boxes, scores, losses and decoding."""
    if device == "cpu":
        _keep_freed_memory()
    with torch.autocast(device, torch.bfloat16) if has_fast_bf16(device) else nullcontext():
        yield


@cache
def _keep_freed_memory() -> None:
    """glibc hands each large tensor back to the system, which then clears every page for the next
    one. This holds for the rest of the process."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        # Either setting ends glibc's own tuning, so the second would do harm without the first.
        if mallopt(M_MMAP_THRESHOLD, LARGEST_KEPT):
            mallopt(M_TRIM_THRESHOLD, KEPT_FREE)
