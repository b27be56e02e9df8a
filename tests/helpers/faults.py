"""Hooks that make a test's run fail on request."""

import os
import resource
import time
from contextlib import contextmanager
from pathlib import Path

import torch
from mmengine.hooks import Hook

from mmsgg.errors import InputError
from mmsgg.registry import HOOKS


class Crash(Exception):
    pass


@HOOKS.register_module()
class CrashHook(Hook):
    def __init__(self, step):
        self.step = step

    def before_train_iter(self, runner, **kwargs):
        if runner.iter == self.step:
            raise Crash


@HOOKS.register_module()
class FaultHook(Hook):
    """Tells a distributed run's process ids.

    The variable FAULT is "error", for a mistake on rank 1, or "stall", for a save that stops
    half-way. Either happens at the second step of the run."""

    def before_train(self, runner):
        self.second = runner.iter + 1
        Path(runner.work_dir, f"pid{runner.rank}").write_text(str(os.getpid()))

    def before_train_iter(self, runner, **kwargs):
        fault = os.environ.get("FAULT") if runner.iter == self.second else None
        if fault == "error" and runner.rank == 1:
            raise InputError("picture 7 is damaged")
        if fault == "stall":
            self.save, torch.save = torch.save, self.save_half

    def save_half(self, content, file):
        self.save(content, file)
        file.truncate(file.tell() // 2)
        Path(file.name).with_name("stalled").touch()
        time.sleep(600)


@contextmanager
def disk_full_after(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
