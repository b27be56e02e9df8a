"""MMEngine's runner, with safe and strict loading."""

import logging
from typing import Any

from mmengine.logging import MMLogger
from mmengine.runner import Runner
from torch import nn

from mmsgg.engine.checkpoint_hook import find_checkpoints
from mmsgg.engine.labels_hook import bare_model
from mmsgg.engine.model_file import read_model
from mmsgg.engine.transfer import transfer
from mmsgg.errors import InputError
from mmsgg.graph import Vocabulary
from mmsgg.registry import RUNNERS

# Hundreds of lines that belong in the log file, and would bury the progress on a terminal.
FILE_ONLY = (
    "\n---",
    "Config:",
    "Hooks will be",
    "Distributed training is not used",
    "Exp name:",
    "paramwise_options",
    '"FileClient"',
    '"HardDiskBackend"',
    "The prefix is not set",
)


def _is_for_terminal(record: logging.LogRecord) -> bool:
    message = str(record.msg)
    return not message.startswith(FILE_ONLY) and "is skipped since its requires_grad" not in message


@RUNNERS.register_module()
class SceneGraphRunner(Runner):
    """Takes class counts from the data. It reads model files as well as checkpoints, runs nothing
    in them, and misses no weight."""

    def build_logger(self, *args: Any, **kwargs: Any) -> MMLogger:
        logger = super().build_logger(*args, **kwargs)
        for handler in logger.handlers:
            if not isinstance(handler, logging.FileHandler):
                handler.addFilter(_is_for_terminal)
        return logger

    def build_model(self, model: Any) -> nn.Module:
        """Sizes the model for the training labels or, without any, for the weights to be loaded."""
        vocabulary = self._vocabulary() if isinstance(model, dict) else None
        if vocabulary is not None:
            for cfg in model, self.cfg.model:
                cfg.update(
                    num_classes=len(vocabulary.entities), num_predicates=len(vocabulary.predicates)
                )
            for loader in self._val_dataloader, self._test_dataloader:
                if isinstance(loader, dict):
                    loader["dataset"]["vocabulary"] = vocabulary
        return super().build_model(model)

    def _vocabulary(self) -> Vocabulary | None:
        if self._train_dataloader is not None:
            self._train_dataloader: Any = self.build_dataloader(self._train_dataloader, self.seed)
            return self._train_dataloader.dataset.vocabulary
        return read_model(self._load_from).vocabulary if self._load_from else None

    def load_or_resume(self) -> None:
        """`resume` is true for the work folder's latest checkpoint, or else names one. `load_from`
        keeps naming the starting weights, for a run that has no checkpoint yet."""
        if self._resume and not self._has_loaded:
            named = [self._resume] if isinstance(self._resume, str) else []
            if found := named or find_checkpoints(self.work_dir):
                self._load_from: str | None = str(found[-1])
            else:
                self.logger.info(f"{self.work_dir} has no checkpoint yet: starting afresh")
                self._resume: bool | str = False
        super().load_or_resume()

    def load_checkpoint(self, filename: str, *args: Any, **kwargs: Any) -> dict:
        stored, model = read_model(filename), bare_model(self)
        if self._resume and "optimizer" not in stored.training:
            raise InputError(f"{filename} holds weights alone; resuming needs an iter_N.pth")
        if model.vocabulary is None:  # No training labels: the file says what its outputs mean.
            stored.load_into(model)
        elif self._resume and stored.vocabulary != model.vocabulary:
            raise InputError(f"{filename} was trained on other classes or predicates than the data")
        else:
            transfer(stored, model, self.cfg.model)
        if stored.training:
            self.call_hook("after_load_checkpoint", checkpoint=stored.training)
        self._has_loaded = True
        self.logger.info(f"Loaded {filename}")
        return stored.training
