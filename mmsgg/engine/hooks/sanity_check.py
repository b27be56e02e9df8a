"""Finds before the first step what would otherwise end a run at its first validation."""

from copy import deepcopy
from typing import Any

import torch
from mmengine.hooks import Hook

from mmsgg.upstream.random_state import random_state_kept


class RehearsalHook(Hook):
    """Loads every picture and mask of the held-out `loop`, and predicts and matches one batch.

    A resumed run has passed this already, and starts at once.
    """

    def __init__(self, loop: Any) -> None:
        self.loop = loop

    def before_train(self, runner: Any) -> None:
        if runner.iter:
            return
        runner.logger.info(f"Checking {len(self.loop.dataloader.dataset):,} held-out images")
        runner.model.eval()
        with random_state_kept(), torch.no_grad():
            for number, batch in enumerate(self.loop.dataloader):
                if number == 0:
                    # On a copy, so that this batch is part of no score.
                    deepcopy(self.loop.evaluator).process(runner.model.test_step(batch), batch)
