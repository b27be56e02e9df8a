"""Carries each sample's randomness from the sampler to whichever process loads it."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch


class Draw(NamedTuple):
    """What a sampler hands to the dataset in place of a bare index.

    `ignore_rates` is the chance that each of the image's relations is ignored; empty for none.
    """

    image: int
    seed: tuple[int, ...]
    ignore_rates: tuple[float, ...] = ()


@contextmanager
def seeded(seed: tuple[int, ...]) -> Iterator[None]:
    """Seeds the global generators, which mmdet's transforms draw from, and then restores them."""
    states = random.getstate(), np.random.get_state(), torch.get_rng_state()
    words = np.random.SeedSequence(seed).generate_state(4)
    random.seed(int(words[0]))
    # Not torch.manual_seed, which would reseed the GPUs too.
    torch.default_generator.manual_seed(int(words[1]))
    np.random.seed(words[2:])
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])
