"""Finds before the first step what would otherwise end a run at its first validation."""

from copy import deepcopy
from typing import Any

import torch
from mmengine.hooks import Hook

from mmsgg.upstream.random_state import random_state_kept


class SanityCheckHook(Hook):
    """Predicts and matches one batch of the held-out `loop`. Its dataset has checked the files.

    A resumed run has passed this already, and starts at once.
    """

    def __init__(self, loop: Any) -> None:
        self.loop = loop

    def before_train(self, runner: Any) -> None:
        if runner.iter:
            return
        runner.model.eval()
        with random_state_kept(), torch.no_grad():
            batch = next(iter(self.loop.dataloader), None)
            if batch:  # A rank may have no share of a small split.
                # On a copy, so that this batch is part of no score.
                deepcopy(self.loop.evaluator).process(runner.model.test_step(batch), batch)
