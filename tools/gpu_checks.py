"""The checks that check_gpu.py runs. Each returns what it measured, or raises `Failed`."""

import json
import re
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from copy import deepcopy
from pathlib import Path
from statistics import median
from typing import Any

import benchmark_models
import torch
from check_gpu import MODEL
from mmengine.config import Config
from mmengine.dataset import pseudo_collate
from safetensors.torch import load_file
from torch import Tensor

from mmsgg import SceneGraphInferencer
from mmsgg.config.loading import load_config
from mmsgg.datasets.synthetic.dataset import cached_scenes
from mmsgg.engine.testing import score
from mmsgg.engine.training import shorten_to_smoke_test, train
from mmsgg.modelfile.loading import read_model
from mmsgg.models.accelerate.precision import has_fast_bf16
from mmsgg.registry import DATASETS

FEW_SCENES = (8, 2, 2)
WRAPPERS: dict[str, dict] = {
    "fp32": {},
    "bf16": {"type": "Bf16OptimWrapper"},
    # From the usual scale of 65536, the few steps here would all overflow and be skipped.
    "fp16": {"type": "AmpOptimWrapper", "loss_scale": {"init_scale": 8.0}},
}
# Far below what any tiny config reaches, and above guessing from the true labels, which gives 19.
LEAST_RECALL = 30.0


class Failed(Exception):
    """A check ran, and its result is wrong."""


def require(condition: bool, measured: str) -> str:
    if not condition:
        raise Failed(measured)
    return measured


def describe_machine() -> tuple[int, str]:
    """The number of GPUs, and a line about them."""
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    names = ", ".join(torch.cuda.get_device_name(index) for index in range(count))
    return count, f"{names or 'No GPU'}; torch {torch.__version__}, Python {sys.version.split()[0]}"


def learn(name: str, folder: Path, options: Mapping[str, Any]) -> str:
    """Trains a tiny config from nothing, as `mmsgg train` does."""
    start = time.perf_counter()
    recall = train(load_config(name, {**options, "work_dir": str(folder)}))["R@20"]
    learns = any(
        w.requires_grad for w in read_model(folder / MODEL).build().relation_head.parameters()
    )
    least = LEAST_RECALL if learns else 1.0
    seconds = time.perf_counter() - start
    return require(recall >= least, f"R@20 {recall:.1f} (at least {least:g}) in {seconds:.0f} s")


def compare_with_cpu(name: str, folder: Path) -> str:
    """The outputs, losses and gradients of the model in `folder`, on both devices."""
    dataset = DATASETS.build(_small_config(name, folder).train_dataloader.dataset)
    data, model = pseudo_collate([dataset[i] for i in range(4)]), read_model(folder / MODEL).build()
    # TF32, which convolutions use by default, has three digits.
    with torch.backends.cudnn.flags(enabled=torch.backends.cudnn.enabled, allow_tf32=False):
        on_gpu = _results(deepcopy(model).cuda(), data)
    errors = {part: _error(on_gpu[part], values) for part, values in _results(model, data).items()}
    measured = ", ".join(f"{part} {error:.0e}" for part, error in errors.items())
    limits = {"outputs": 1e-3, "losses": 1e-3, "gradients": 2e-2}
    return require(all(errors[p] < limits[p] for p in limits), f"relative errors: {measured}")


def _results(model: Any, data: dict) -> dict[str, list[Tensor]]:
    """In evaluation mode, since the two devices draw different random numbers."""
    for module in model.eval().modules():
        if isinstance(module, torch.nn.RNNBase):  # cuDNN gives them gradients only in training.
            module.training, module.dropout = True, 0.0
    batch = model.data_preprocessor(deepcopy(data), True)
    queries, output = model(**batch, mode="tensor")
    outputs = [queries.probabilities, queries.boxes]
    # Sorted, since near ties may order a head's pairs differently.
    outputs += [
        c.logits.sigmoid().flatten().sort()[0] for c in model.relation_head.candidates(output)
    ]
    losses = list(model(**batch, mode="loss").values())
    torch.stack(losses).sum().backward()
    gradients = [weight.grad for weight in model.parameters() if weight.grad is not None]
    return {"outputs": outputs, "losses": losses, "gradients": gradients}


def _error(found: Any, expected: Any) -> float:
    """The distance between two lists of tensors, over the length of the second."""
    ours, theirs = (
        torch.cat([t.detach().flatten().double().cpu() for t in each]) for each in (found, expected)
    )
    return float((ours - theirs).norm() / theirs.norm())


def run_in_precision(name: str, precision: str, folder: Path, tolerance: float = 0.2) -> str:
    """Trains for three steps, resumes from the second, and then scores and predicts.

    Args:
        tolerance: how far the resumed run's last update may be from the first run's, as a share
            of it. CUDA sums gradients in no fixed order, and Adam magnifies the smallest ones.
    """
    if precision == "bf16" and not has_fast_bf16("cuda"):
        return "not run: this GPU has no bf16"
    cfg = _small_config(name, folder / "first")
    cfg.optim_wrapper.update(WRAPPERS[precision])
    cfg.default_hooks.checkpoint.update(iter_interval=2)
    shorten_to_smoke_test(cfg)
    train(deepcopy(cfg))
    checkpoint, model = (Path(cfg.work_dir, file) for file in ("iter_2.pth", MODEL))
    resumed = deepcopy(cfg)
    resumed.update(work_dir=str(folder / "resumed"), resume=str(checkpoint))
    train(resumed)
    start = {k: v.cpu() for k, v in read_model(checkpoint).weights.items() if v.is_floating_point()}
    ends = load_file(folder / "resumed" / MODEL), load_file(model)
    error = _error(*([end[key] - start[key] for key in start] for end in ends))
    require(error <= tolerance, f"the resumed update differs by {error:.1%}")

    cfg = _small_config(name, folder / "scored")
    cfg.test_cfg.fp16 = precision == "fp16"
    scored = score(cfg, model, fast=precision == "bf16")["images"]
    infer = SceneGraphInferencer(model, "cuda", progress=False, fast=precision == "bf16")
    with torch.autocast("cuda", torch.float16) if precision == "fp16" else nullcontext():
        graphs = infer(cached_scenes(*FEW_SCENES) / "images" / "test_*", threshold=0.0)
    scores = torch.tensor([relation.score for graph in graphs for relation in graph.relations])
    require(scored == len(graphs) == FEW_SCENES[2], f"{scored} scored, {len(graphs)} predicted")
    require(bool(scores.isfinite().all()), "a predicted score is not finite")
    return f"the resumed update differs by {error:.1%}; {len(scores)} relations predicted"


def _small_config(name: str, folder: Path) -> Config:
    sizes = {f"{stage}_dataloader.dataset.sizes": FEW_SCENES for stage in ("train", "val", "test")}
    return load_config(name, sizes | {"train_dataloader.batch_size": 2, "work_dir": str(folder)})


def run_on_every_gpu(name: str, model: Path, gpus: int, folder: Path) -> str:
    """Trains on from `model` and resumes, through the launcher of dist_train.sh. One process then
    scores the result again."""
    scenes = (max(16, 4 * gpus), 21, 21)  # 21 images do not divide evenly among the ranks.
    options = [f"{stage}_dataloader.dataset.sizes={scenes}" for stage in ("train", "val", "test")]
    command = [sys.executable, "-m", "mmsgg.cli.launch", str(gpus), "train", name]
    command += ["--work-dir", str(folder), "--cfg-options", *options, f"load_from={model}"]
    command += ["train_dataloader.batch_size=2"]
    for more in ["train_cfg.max_iters=2"], ["train_cfg.max_iters=4", "--resume"]:
        job = subprocess.run([*command, *more], capture_output=True, text=True, timeout=900)
        require(job.returncode == 0, job.stderr[-2000:])
    devices = re.findall(r"Device: .*", job.stdout + job.stderr)[0]
    together = json.loads((folder / "metrics.json").read_text())
    cfg = _small_config(name, folder)
    cfg.test_dataloader.dataset.sizes = scenes
    alone = score(cfg, folder / MODEL, "val")
    recalls = together["ngR@100"], alone["ngR@100"]
    return require(
        together["images"] == alone["images"] and abs(recalls[0] - recalls[1]) < 2,
        f"{devices}; ngR@100 {recalls[0]:.1f}, and in one process {recalls[1]:.1f}",
    )


def time_steps(name: str, size: tuple[int, int], repeats: int) -> str:
    """A paper config's training step at its own batch size, beside the stock detector's."""
    count = load_config(benchmark_models.MODELS[name][0]).train_dataloader.batch_size
    data, cells = benchmark_models.batch(name, count, *size), []
    for side, build in (
        ("ours", benchmark_models.build_ours),
        ("stock", benchmark_models.build_stock),
    ):
        try:
            cells.append(f"{side} {_time(build, name, data, repeats)}")
        except torch.OutOfMemoryError:
            cells.append(f"{side} does not fit")
        torch.cuda.empty_cache()
    return f"{count} x {size[0]}x{size[1]}: {'; '.join(cells)}"


def _time(build: Callable, name: str, data: dict, repeats: int) -> str:
    model, optimiser = build(name, True, "cuda")
    torch.cuda.reset_peak_memory_stats()
    seconds = []
    for _ in range(1 + repeats):  # The first step chooses kernels and allocates.
        start = time.perf_counter()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                model.train_step(deepcopy(data), optimiser)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    waits = sum("synchronizing CUDA operation" in str(each.message) for each in caught)
    peak = torch.cuda.max_memory_allocated() / 2**30
    return f"{median(seconds[1:]):.3f} s, {peak:.1f} GiB, {waits} waits"
