"""Finds before the first step what would otherwise end a run at its first validation."""

from copy import deepcopy
from itertools import islice
from typing import Any

import torch
from mmengine.hooks import EarlyStoppingHook, Hook

from mmsgg.engine.hooks.checkpoint import checkpoint_hooks
from mmsgg.engine.result import score_quietly
from mmsgg.engine.resuming import validates
from mmsgg.errors import InputError, suggestion
from mmsgg.evaluation import flat_scores
from mmsgg.upstream.random_state import random_state_kept


class SanityCheckHook(Hook):
    """Predicts and matches one batch of the held-out `loop`, whose dataset has checked the files,
    and looks for the scores that hooks and schedulers follow.

    A resumed run has passed this already, and starts at once.
    """

    def __init__(self, loop: Any) -> None:
        self.loop = loop

    def before_train(self, runner: Any) -> None:
        if runner.iter:
            return
        runner.model.eval()
        with random_state_kept(), torch.no_grad():
            # A rank may have no share of a small split.
            batches = list(islice(self.loop.dataloader, 1))
            # A user's own metric may have any names.
            if (names := _followed(runner)) and len(self.loop.evaluator.metrics) == 1:
                _check_names(
                    names, flat_scores(score_quietly(runner, self.loop, batches, None).result)
                )
                return
            for batch in batches:
                # On a copy, so that this batch is part of no score.
                deepcopy(self.loop.evaluator).process(runner.model.test_step(batch), batch)


def _followed(runner: Any) -> list[str]:
    """The names of the validation scores by which the run decides anything."""
    followers = [hook for hook in runner.hooks if isinstance(hook, EarlyStoppingHook)]
    followers += [s for s in runner.param_schedulers or [] if getattr(s, "need_val_args", False)]
    if followers and not validates(runner):
        raise InputError(
            f"following {followers[0].monitor} needs a validation split, since no choice is made "
            "by the test split. Set train_dataloader.dataset.holdout=0.1"
        )
    best = [name for hook in checkpoint_hooks(runner) for name in hook.save_best or ()]
    return [each.monitor for each in followers] + [name for name in best if name != "auto"]


def _check_names(names: list[str], known: dict[str, float]) -> None:
    for name in names:
        # One batch may have no unseen triplet.
        if name.replace("zR@", "R@") not in known:
            hint = suggestion(name, known) or f"; it gives {', '.join(known)}"
            raise InputError(f"validation gives no score {name!r}{hint}")
