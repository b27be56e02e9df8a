"""MMEngine's runner, with safe and strict loading, and distributed runs on CPUs too."""

import logging
import re
import traceback
import warnings
from collections.abc import Callable
from functools import wraps
from itertools import count
from pathlib import Path
from typing import Any

from mmengine.device import get_device
from mmengine.dist import broadcast_object_list, is_main_process
from mmengine.logging import MMLogger
from mmengine.runner import Runner
from mmengine.utils.dl_utils import set_multi_processing
from torch import nn

from mmsgg.config.wrappers import unwrapped
from mmsgg.engine.devices import choose_device
from mmsgg.engine.hooks import stock
from mmsgg.engine.hooks.checkpoint import write_checkpoint
from mmsgg.engine.hooks.labels import bare_model
from mmsgg.engine.result import Candidate
from mmsgg.engine.starting import initialise, record_sources, start_from
from mmsgg.engine.work_dir import resumed_checkpoint
from mmsgg.errors import InputError
from mmsgg.graph import Vocabulary
from mmsgg.modelfile import builtin
from mmsgg.modelfile.loading import StoredModel, read_model
from mmsgg.models.pretrained.loading import load_strictly
from mmsgg.registry import DATASETS, RUNNERS
from mmsgg.upstream.distributed import join_ranks, launched, wrap_for_cpu
from mmsgg.upstream.recomputing import recompute_activations
from mmsgg.upstream.worker_errors import plain_worker_errors

_RUN_NUMBERS = count(1)
# What the libraries raise when they are given a wrong value, or lack an optional package.
_WRONG_VALUE = (TypeError, ValueError, LookupError, AttributeError, AssertionError, ImportError)
_LIBRARIES = ("mmengine", "mmcv", "mmdet", "torch")
# Hundreds of lines that would bury the progress in the terminal. The log file has them.
_FILE_ONLY = (
    "\n---",
    "Config:",
    "Hooks will be",
    "Distributed training is not used",
    "Exp name:",
    "paramwise_options",
    "Gradient accumulative may",  # Of frozen batch norms too.
    '"FileClient"',
    '"HardDiskBackend"',
    "The prefix is not set",
    "No pre-trained weights for",  # Swin says so before `model.pretrained` is applied.
)


def _is_for_terminal(record: logging.LogRecord) -> bool:
    message = str(record.msg)
    return (
        not message.startswith(_FILE_ONLY) and "is skipped since its requires_grad" not in message
    )


def _is_config_mistake(error: Exception, config: str) -> bool:
    """Whether a library refused a value. Any other error is a bug, and keeps its traceback."""
    if keyword := re.search(r"unexpected keyword argument ('\w+')", str(error)):
        return keyword[1] in config
    modules = [
        frame.f_globals.get("__name__") for frame, _ in traceback.walk_tb(error.__traceback__)
    ]
    packages = [str(module).partition(".")[0] for module in modules if module != __name__]
    if isinstance(error, TypeError | AttributeError) and packages[-1:] != ["mmengine"]:
        # Below a component of ours, these come from what that component passed on.
        return all(package in _LIBRARIES for package in packages)
    return isinstance(error, ImportError) or packages[-1:] in ([name] for name in _LIBRARIES)


def _from_config(part: str) -> Callable[[Callable], Callable]:
    """Marks a method that builds `part` of the config, so that a mistake there gets a message."""

    def decorate(method: Callable) -> Callable:
        @wraps(method)
        def build(runner: Runner, *args: Any, **kwargs: Any) -> Any:
            try:
                return method(runner, *args, **kwargs)
            except InputError:
                raise
            except _WRONG_VALUE as error:
                if not _is_config_mistake(error, repr(runner.cfg)):
                    raise
                raise InputError(
                    f"{runner.cfg.filename or 'the config'}: {part} cannot be built: "
                    f"{type(error).__name__}: {error}"
                ) from error

        return build

    return decorate


@RUNNERS.register_module()
class SceneGraphRunner(Runner):
    """Takes class counts from the data. It reads model files as well as checkpoints, runs nothing
    in them, and misses no weight."""

    set_randomness = _from_config("randomness")(Runner.set_randomness)
    register_hooks = _from_config("a hook")(Runner.register_hooks)
    build_param_scheduler = _from_config("param_scheduler")(Runner.build_param_scheduler)
    build_evaluator = _from_config("an evaluator")(Runner.build_evaluator)
    build_test_loop = _from_config("test_cfg or test_dataloader")(Runner.build_test_loop)

    #: `load_from`, which MMEngine's own attribute stops naming when a run is resumed.
    start_file: str | None = None
    #: The trained model from which this run began, if any.
    start: Candidate | None = None

    @_from_config("the runner")
    def __init__(self, *args: Any, experiment_name: str | None = None, **kwargs: Any) -> None:
        # MMEngine shares one logger among runners of one name that start in the same second.
        name = experiment_name or f"run{next(_RUN_NUMBERS)}"
        super().__init__(*args, experiment_name=name, **kwargs)

    def setup_env(self, env_cfg: dict) -> None:
        device = choose_device(self.cfg.get("device"), self.launcher)
        if not launched(self.launcher).rank:
            print(device, flush=True)  # The logger starts later, once the ranks have met.
        # Ahead of `init_dist`, which would otherwise pick another start method for workers.
        set_multi_processing(**env_cfg.get("mp_cfg", {}), distributed=self.distributed)
        join_ranks(self.launcher, env_cfg.get("dist_cfg", {}))
        super().setup_env(env_cfg)

    def dump_config(self) -> None:
        """Beside the log. In the work folder itself, it could replace the user's own config."""
        if is_main_process():
            self.cfg.dump(str(Path(self.log_dir, Path(self.cfg.filename or "config.py").name)))

    def build_logger(self, *args: Any, **kwargs: Any) -> MMLogger:
        logger = super().build_logger(*args, **kwargs)
        for handler in logger.handlers:
            if not isinstance(handler, logging.FileHandler):
                handler.addFilter(_is_for_terminal)
        return logger

    def register_hook(self, hook: Any, priority: Any = None) -> None:
        if hook := stock.fitted(hook, trains=self._train_loop is not None):
            super().register_hook(hook, priority)

    @_from_config("train_cfg")
    def build_train_loop(self, loop: Any) -> Any:
        """MMEngine's epoch loop would repeat part of an epoch on resuming. Ours extends it."""
        if isinstance(loop, dict) and (
            loop.get("by_epoch") or str(loop.get("type")).endswith("EpochBasedTrainLoop")
        ):
            loop = {k: v for k, v in loop.items() if k != "by_epoch"} | {
                "type": "ResumableTrainLoop"
            }
        return super().build_train_loop(loop)

    @_from_config("optim_wrapper")
    def build_optim_wrapper(self, optim_wrapper: Any) -> Any:
        stock.refuse_unfit(optim_wrapper)
        return super().build_optim_wrapper(optim_wrapper)

    def scale_lr(self, optim_wrapper: Any, auto_scale_lr: dict | None = None) -> None:
        """MMEngine's overlooks accumulated steps, and fails on a loader with a batch sampler."""
        if auto_scale_lr and auto_scale_lr.get("enable"):
            base, size = (
                auto_scale_lr["base_batch_size"],
                self.train_dataloader.batch_sampler.batch_size,
            )
            ratio = self.world_size * size / (base / optim_wrapper._accumulative_counts)
            self.logger.info(
                f"The learning rate is set for {base} images, and scaled by {ratio:.3g}"
            )
            for group in optim_wrapper.optimizer.param_groups:
                group["lr"] *= ratio

    @_from_config("val_cfg or val_dataloader")
    def build_val_loop(self, loop: Any) -> Any:
        stock.refuse_unfit(loop)
        return super().build_val_loop(loop)

    @_from_config("model")
    def build_model(self, model: Any) -> nn.Module:
        """Sizes the model for the training labels or, without any, for the weights to be loaded."""
        vocabulary = self._vocabulary() if isinstance(model, dict) else None
        if vocabulary is not None:
            for cfg in model, self.cfg.model:
                cfg.update(
                    num_classes=len(vocabulary.entities), num_predicates=len(vocabulary.predicates)
                )
            for loader in self._val_dataloader, self._test_dataloader:
                for dataset in unwrapped(loader["dataset"]) if isinstance(loader, dict) else ():
                    dataset["vocabulary"] = vocabulary
        built = super().build_model(model)
        if vocabulary is not None and self._scores_built_in():
            built.set_vocabulary(vocabulary, [1] * len(vocabulary.predicates))
            built.pretrained.load_into(built)  # It embeds the names.
        return built

    def _scores_built_in(self) -> bool:
        """The built-in model has no words of its own to keep, so it is scored in the data's."""
        scores = self._train_dataloader is None and str(self._load_from) == builtin.NAME
        return scores and bool(self.cfg.model.get("pretrained"))

    @_from_config("train_dataloader")
    def _vocabulary(self) -> Vocabulary | None:
        if self._train_dataloader is not None:
            per_rank = self._randomness_cfg.get("diff_rank_seed", False)
            loader = self.build_dataloader(self._train_dataloader, self.seed, per_rank)
            self._train_dataloader: Any = loader
            return self._train_dataloader.dataset.vocabulary
        if self._scores_built_in():
            loader = self._test_dataloader or self._val_dataloader
            return DATASETS.build({**unwrapped(loader["dataset"])[0], "pipeline": ()}).vocabulary
        return read_model(self._load_from).vocabulary if self._load_from else None

    def wrap_model(self, model_wrapper_cfg: dict | None, model: nn.Module) -> nn.Module:
        # MMEngine would put a plain SyncBatchNorm in the place of any subclass.
        norms = {type(m) for m in model.modules() if isinstance(m, nn.BatchNorm2d)}
        if self.cfg.get("sync_bn") and norms - {nn.BatchNorm2d}:
            raise InputError(
                "sync_bn would replace frozen batch norms too, which are folded into their "
                "convolutions. Give the layers that learn norm_cfg=dict(type='SyncBN') instead"
            )
        if not self.distributed or get_device() != "cpu":
            return super().wrap_model(model_wrapper_cfg, model)
        options = {"find_unused_parameters": self.cfg.get("find_unused_parameters", False)}
        return wrap_for_cpu(model, model_wrapper_cfg or options)

    def train(self) -> nn.Module:
        # Taken out of the config, where MMEngine would apply its own kind.
        recompute_activations(
            bare_model(self), self.cfg.pop("activation_checkpointing", None) or ()
        )
        self.register_hook(stock.AveragedBuffersHook())
        self.start_file = self._load_from
        self._find_checkpoint()
        with plain_worker_errors(), warnings.catch_warnings():
            # Under accumulation, schedulers do step before the optimiser's first update.
            warnings.filterwarnings("ignore", r"Detected call of `scheduler\.step\(\)` before")
            return super().train()

    def test(self) -> dict:
        with plain_worker_errors():
            return super().test()

    def _find_checkpoint(self) -> None:
        """`load_from` keeps naming the starting weights, for a run that has no checkpoint yet."""
        if not self._resume or self._has_loaded:
            return
        # The first rank decides, so that a machine which cannot see the file says so.
        found = [resumed_checkpoint(self.work_dir, self._resume)]
        broadcast_object_list(found)
        if found[0]:
            self._load_from: str | None = found[0]
        else:
            self.logger.info(f"{self.work_dir} has no checkpoint yet: starting afresh")
            self._resume: bool | str = False

    def resume(self, filename: str, *args: Any, **kwargs: Any) -> None:
        try:
            super().resume(filename, *args, **kwargs)
        except InputError:
            raise
        except (*_WRONG_VALUE, RuntimeError, OverflowError) as error:
            raise InputError(
                f"{filename} cannot be resumed: its training state is damaged ({error!r})"
            ) from error

    def _init_model_weights(self) -> None:
        self.start = initialise(self, super()._init_model_weights)

    def load_or_resume(self) -> None:
        super().load_or_resume()
        record_sources(self)

    def load_checkpoint(self, filename: str, *args: Any, **kwargs: Any) -> dict:
        stored, model = read_model(str(filename)), bare_model(self)
        if self._resume and "optimizer" not in stored.training:
            raise InputError(f"{filename} holds weights alone; resuming needs an iter_N.pth")
        checkpoint = stored.training
        if self._resume:
            if stored.vocabulary != model.vocabulary:
                raise InputError(
                    f"{filename} was trained on other classes or predicates than the data"
                )
            # First, since EMAHook takes its average out and puts the trained weights back.
            checkpoint["state_dict"] = stored.weights
            self.call_hook("after_load_checkpoint", checkpoint=checkpoint)
            load_strictly(model, checkpoint["state_dict"], str(filename))
            model.learnt_from = stored.learnt_from
        else:
            self._load_weights(stored)
            checkpoint["state_dict"] = model.state_dict()
            self.call_hook("after_load_checkpoint", checkpoint=checkpoint)
        self._has_loaded = True
        self.logger.info(f"Loaded {filename}")
        return checkpoint

    def _load_weights(self, stored: StoredModel) -> None:
        if bare_model(self).vocabulary is not None:
            self.start = start_from(self, stored)
            return
        # No training labels: the file says what its outputs mean.
        stored.load_into(bare_model(self))
        # Weights can fit a config that reads them otherwise, as with another temperature. The
        # threshold is set by training, and changes no score.
        if changed := [each for each in stored.changes_in(self.cfg) if "least_shown" not in each]:
            self.logger.warning(
                f"{stored.path} was saved with another config: {'; '.join(changed)}"
            )

    def save_checkpoint(self, out_dir: str, filename: str, *args: Any, **kwargs: Any) -> None:
        """For a user's own hook: the weights alone, in a file that loads as a model."""
        write_checkpoint(self, Path(out_dir, filename), self.iter, {})
