"""The state of every random generator, as data that `weights_only=True` can load."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def get_random_state() -> dict:
    """This process's state. It holds no tensors, which loading would move to a device."""
    numpy = np.random.get_state(legacy=False)
    numpy["state"]["key"] = numpy["state"]["key"].tolist()
    cuda = torch.cuda.get_rng_state().tolist() if torch.cuda.is_initialized() else None
    return {
        "python": random.getstate(),
        "numpy": numpy,
        "torch": torch.get_rng_state().tolist(),
        "cuda": cuda,
    }


def set_random_state(state: dict) -> None:
    """Restores what `get_random_state` returned."""
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    torch.set_rng_state(torch.tensor(state["torch"], dtype=torch.uint8))
    if state["cuda"] and torch.cuda.is_available():
        torch.cuda.set_rng_state(torch.tensor(state["cuda"], dtype=torch.uint8))


@contextmanager
def random_state_kept() -> Iterator[None]:
    """Undoes the block's effect on the generators."""
    state = get_random_state()
    try:
        yield
    finally:
        set_random_state(state)
