"""Every method, and `make test-gpu`, on the pretend GPU."""

import sys
from importlib import import_module
from pathlib import Path

import pytest
import torch
from mmengine.dataset import pseudo_collate
from mmengine.optim import build_optim_wrapper
from mmengine.registry import init_default_scope

from mmsgg.config.loading import load_config
from mmsgg.errors import NonFiniteError
from mmsgg.registry import DATASETS
from tests.helpers import pretend_gpu
from tests.helpers.panoptic import masked_sample
from tests.helpers.pretend_cuda import counting_waits
from tests.helpers.pretend_gpu import on_pretend_gpu
from tests.helpers.tiny import batch, build, losses, narrow, sample, tiny_config, tiny_model

TOOLS = str(Path(__file__).parents[1] / "tools")
MAX_READS = 8
IMAGES = MAX_READS + 1  # So that one read for each image would fail.
pytestmark = pytest.mark.slow


def tool(name):
    if TOOLS not in sys.path:
        sys.path.append(TOOLS)
    return import_module(name)


METHODS = tool("check_gpu").tiny_configs()


def test_the_methods_are_found():
    assert {"dsgg_tiny_shapes", "dsgg_tiny_shapes-panoptic", "sgtr_tiny_shapes"} < set(METHODS)


def break_each_rule():
    on_gpu, faults = torch.ones(2).cuda(), []
    for act in on_gpu.numpy, lambda: on_gpu + torch.ones(2), lambda: torch.ones(2)[on_gpu > 0]:
        with pytest.raises((TypeError, RuntimeError)) as caught:
            act()
        faults.append(caught.type.__name__)
    with counting_waits() as waits:
        on_gpu.sum().item(), on_gpu[on_gpu > 0], on_gpu.tolist(), on_gpu.new_tensor([1])
    with torch.autocast("cuda", torch.float16):
        types = (on_gpu[None] @ on_gpu[:, None]).dtype, on_gpu.half().softmax(0).dtype
    return faults, waits.reads.total(), waits.uploads.total(), types


def test_the_pretend_gpu_has_cudas_rules():
    faults, types = ["TypeError", "RuntimeError", "RuntimeError"], (torch.float16, torch.float32)
    assert on_pretend_gpu(break_each_rule) == (faults, 3, 1, types)


def run_in_precision(name, precision, folder):
    checks = tool("gpu_checks")
    measured = checks.run_in_precision(name, precision, folder, tolerance=0.0)
    if precision == "fp32":
        checks.compare_with_cpu(name, folder / "resumed")
    return measured


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("name", METHODS)
def test_each_method_trains_resumes_exactly_scores_and_predicts(name, precision, tmp_path):
    assert "differs by 0.0%" in on_pretend_gpu(run_in_precision, name, precision, tmp_path)


def waits_of(model, cfg, training_batch, test_batch):
    """The waits of a training step and of a prediction."""
    cfg.optim_wrapper.paramwise_cfg = None  # It logs every weight.
    optimiser = build_optim_wrapper(model, cfg.optim_wrapper)
    with counting_waits() as step:
        for value in model.train_step(training_batch, optimiser).values():
            value.item()  # As MMEngine's logging does.
    with counting_waits() as prediction, torch.no_grad():
        model.eval().test_step(test_batch)
    return step, prediction


def count_waits(name):
    init_default_scope("mmsgg")
    cfg = tiny_config(name=name)
    dataset, model = DATASETS.build(cfg.train_dataloader.dataset), build(cfg.model).cuda()
    model.set_vocabulary(dataset.vocabulary, dataset.predicate_counts())
    data = [pseudo_collate([dataset[index] for index in range(IMAGES)]) for _ in range(2)]
    return waits_of(model, cfg, *data)


@pytest.mark.parametrize("name", METHODS)
def test_each_method_seldom_makes_the_host_wait(name):
    for waits in on_pretend_gpu(count_waits, name):
        assert waits.reads.total() <= MAX_READS and not waits.uploads, str(waits)


def count_waits_on(detector, task):
    """As `count_waits`, for the DSGG head on a narrow copy of a full-size detector."""
    init_default_scope("mmsgg")
    cfg = load_config(detector, {"model.task": task})
    narrow(cfg.model)
    if head := cfg.model.detector.get("panoptic_head"):
        head.num_queries, cfg.model.detector.train_cfg.num_points = 8, 64
    else:
        cfg.model.detector.num_queries = 8
    model = build(cfg.model).cuda()
    sizes = [(64, 96), (96, 96), (96, 64)]
    data = [batch(*(masked_sample("a", 2, [(0, 1, 0)], s) for s in sizes)) for _ in range(2)]
    return waits_of(model, cfg, *data)


@pytest.mark.parametrize(
    ("detector", "task"),
    [("dsgg_r50_psg", "sgdet"), ("dsgg_dino-r50_vg", "sgdet"), ("dsgg_r50_finetune", "predcls")],
)
def test_each_detector_seldom_makes_the_host_wait(detector, task):
    for waits in on_pretend_gpu(count_waits_on, detector, task):
        assert waits.reads.total() <= MAX_READS and not waits.uploads, str(waits)


def non_finite_cost():
    data = batch(sample("good", 2), sample("bad", 2))
    data["data_samples"][1].gt_instances.bboxes[0, 0] = torch.nan
    losses(build(tiny_model("DETR")).cuda(), data)


def test_a_non_finite_cost_names_its_term_and_image_on_a_gpu_too():
    with pytest.raises(NonFiniteError, match=r"cost BBoxL1Cost, IoUCost .* image 'bad'$"):
        on_pretend_gpu(non_finite_cost)


def test_make_test_gpu_runs_every_check_and_fails_a_model_that_has_not_learnt(tmp_path):
    on_pretend_gpu(int)  # Skips where there is no pretend GPU.
    options = ["--configs", "dsgg_tiny_shapes", "--papers", "dsgg", "--size", "64", "96"]
    options += ["--repeats", "1", "--workers", "1", "--minutes", "60", "--out", str(tmp_path)]
    options += ["--cfg-options", "train_cfg.max_iters=2", "train_dataloader.batch_size=2"]
    options += [f"{stage}_dataloader.dataset.sizes=(8,2,2)" for stage in ("train", "val", "test")]
    # The ranks are fresh processes, so they run on this machine's own devices.
    assert tool("check_gpu").main(options, pretend_gpu.install) == 1
    (report,) = [path.read_text() for path in tmp_path.glob("*/report.md")]
    rows = [line.strip("| ").split(" | ") for line in report.splitlines() if line.startswith("| ")]
    assert {title.removeprefix("dsgg_tiny_shapes "): result for title, result, _ in rows[1:]} == {
        "learns": "**FAILED**",
        "NCCL on every GPU": "ok",
        **{f"in {precision}": "ok" for precision in ("fp32", "bf16", "fp16")},
        "equals the CPU": "ok",
        "dsgg step": "ok",
    }, report
    assert "(at least 30)" in rows[1][2] and "stock" in rows[-1][2]


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_make_test_gpu_fails_without_a_gpu(tmp_path, capsys):
    assert tool("check_gpu").main(["--out", str(tmp_path)]) == 1
    assert "torch finds no CUDA GPU" in capsys.readouterr().err
