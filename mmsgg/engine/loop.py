"""The training loop."""

from typing import Any

from mmengine.dist import broadcast
from mmengine.runner import EpochBasedTrainLoop
from torch import nn

from mmsgg.datasets.samplers import EpochBatches
from mmsgg.errors import InputError
from mmsgg.registry import LOOPS
from mmsgg.upstream.random_state import random_state_kept


@LOOPS.register_module()
class ResumableTrainLoop(EpochBasedTrainLoop):
    """An epoch loop that can start and end in mid-epoch, and replays nothing to get there.

    Only training steps advance the random generators: loaders and validation draw from them too,
    and a resumed run starts its loaders at other moments than an unbroken one.

    Args:
        max_iters: stop after this many steps, or after `max_epochs` if that is sooner.
        min_iters: add epochs until they make this many steps, so that a small data set is learnt.
    """

    def __init__(
        self,
        runner: Any,
        dataloader: Any,
        max_epochs: int = 1_000_000,
        max_iters: int | None = None,
        min_iters: int = 1,
        **kwargs: Any,
    ) -> None:
        counts = {"max_epochs": max_epochs, "max_iters": max_iters, "min_iters": min_iters}
        for name, count in (counts | {"val_interval": kwargs.get("val_interval")}).items():
            if count is not None and (count < 1 or count != int(count)):
                raise InputError(f"train_cfg.{name} must be a whole number from 1, not {count}")
        super().__init__(runner, dataloader, max_epochs, **kwargs)
        per_epoch = max(len(self.dataloader), 1)
        steps = max(max_epochs, -(-min_iters // per_epoch)) * per_epoch
        self._max_iters: int = min(steps, max_iters or steps)
        self._max_epochs: int = -(-self._max_iters // per_epoch)
        self._batches = EpochBatches(self.dataloader.batch_sampler, runner.seed)
        # DataLoader forbids this by assignment, but reads it only when iteration starts.
        object.__setattr__(self.dataloader, "batch_sampler", self._batches)

    def run(self) -> nn.Module:
        self.runner.call_hook("before_train")
        while self._iter < self._max_iters and not self.stop_training:
            self.run_epoch()
            self._share_statistics()
            self._decide_current_val_interval()
            due = self._epoch % self.val_interval == 0 or self._iter == self._max_iters
            if self.runner.val_loop is not None and self._epoch >= self.val_begin and due:
                with random_state_kept():
                    self.runner.val_loop.run()
        self.runner.call_hook("after_train")
        return self.runner.model

    def run_epoch(self) -> None:
        self.runner.call_hook("before_train_epoch")
        self.runner.model.train()
        done = self._iter % len(self.dataloader)
        self._batches.step = self._iter
        with random_state_kept():
            batches = iter(self.dataloader)
        for index, batch in enumerate(batches, start=done):
            self.run_iter(index, batch)
            if self._iter == self._max_iters:
                break
        self.runner.call_hook("after_train_epoch")
        self._epoch += 1

    def _share_statistics(self) -> None:
        """Gives all ranks the first one's batch norm statistics, which are those that get saved."""
        for buffer in self.runner.model.buffers():
            if buffer.is_floating_point():
                # A write to `data` is not counted, and so does not empty a feature cache.
                broadcast(buffer.data)
