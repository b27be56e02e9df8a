"""The end of a run: which weights become the model file, and the scores that go with them."""

from copy import copy, deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import msgspec
import torch
from mmengine.dist import barrier, broadcast_object_list, is_main_process
from mmengine.runner import autocast

from mmsgg.engine import runs
from mmsgg.engine.hooks.checkpoint import checkpoint_hooks, scored_weights
from mmsgg.engine.hooks.labels import bare_model
from mmsgg.engine.resuming import validates
from mmsgg.engine.threshold import least_shown
from mmsgg.engine.work_dir import METRICS_FILE, MODEL_FILE, drop_replaced
from mmsgg.evaluation import flat_scores
from mmsgg.evaluation.evaluator import Record
from mmsgg.graph.files import replacing
from mmsgg.modelfile.loading import read_model, save_model

# A model is judged against its start by both, since long-tail recipes trade one for the other.
JUDGED_BY = ("R@100", "mR@100")
COMPARED = ("R@20", "R@50", "R@100", "mR@20", "mR@50", "mR@100")
# Of a paired bootstrap. It is two-sided, so chance passes for a loss one time in twenty.
CLEAR_P = 0.1
LARGE_POINTS, LARGE_SHARE = 2.0, 0.1
STAND_IN_IMAGES = 64


@dataclass
class Candidate:
    """Weights that could become the model file. `records` are known to the first rank alone."""

    name: str
    weights: dict[str, torch.Tensor]
    predicate_counts: torch.Tensor
    result: dict[str, Any] | None = None
    records: list[Record] | None = None

    @classmethod
    def of(cls, model: Any, name: str) -> Self:
        weights = {key: t.to("cpu", copy=True) for key, t in model.state_dict().items()}
        return cls(name, weights, model.predicate_counts.clone())

    def load_into(self, model: Any) -> None:
        model.load_state_dict(self.weights)
        model.predicate_counts.copy_(self.predicate_counts)


def finish(runner: Any, loop: Any, is_scored: bool, stand_in: Any) -> dict[str, Any]:
    """Writes the model file and its scores on the held-out `loop`, and returns those.

    Args:
        is_scored: the loop's latest pass came after the last step.
        stand_in: what `stand_in_loader` gave.
    """
    model = bare_model(runner)
    chosen = _trained(runner, loop, is_scored)
    notes: dict[str, Any] = {"chosen": chosen.name} if chosen.name else {}
    if runner.start is not None:
        start = _scored(runner, loop, runner.start)
        notes["start"] = {"model": start.name, **flat_scores(start.result or {})}
        if validates(runner) and _on_first_rank(_is_clearly_worse, runner, chosen, start):
            notes |= {"chosen": "start", "trained": flat_scores(chosen.result or {})}
            chosen = start
    chosen.load_into(model)
    if _sets_threshold(runner.cfg):
        _set_threshold(runner, loop, chosen, stand_in)
    result = (chosen.result or {}) | notes
    if is_main_process():
        folder = Path(runner.work_dir)
        # Both are whole before either takes the place of an earlier run's.
        with replacing(folder / METRICS_FILE) as scores:
            scores.write_bytes(as_json(result))
            save_model(folder / MODEL_FILE, runner.cfg, model)
        drop_replaced(folder)
    return result


def describe_choice(result: dict[str, Any]) -> str:
    """What a result says beyond its scores: how the starting model compares, and what was kept."""
    lines, chosen = [], result.get("chosen")
    if start := result.get("start"):
        names = [name for name in COMPARED if name in start]
        rows = {f"Start ({start['model']})": start, "Trained": result.get("trained", result)}
        width = max(map(len, rows))
        lines.append(" " * width + "".join(f"{name:>8}" for name in names))
        for title, row in rows.items():
            lines.append(title.ljust(width) + "".join(f"{row[name]:8.2f}" for name in names))
    if chosen == "start":
        lines.append(
            f"Training made the model clearly worse on the validation split, so {MODEL_FILE} "
            "holds the starting weights. The trained ones are in the latest checkpoint"
        )
    elif chosen:
        lines.append(f"{MODEL_FILE} holds the best weights on the validation split, from {chosen}")
    return "\n".join(lines)


def as_json(result: dict[str, Any]) -> bytes:
    return msgspec.json.format(msgspec.json.encode(result)) + b"\n"


def _trained(runner: Any, loop: Any, is_scored: bool) -> Candidate:
    """The last weights, or those that `save_best` has kept. Only those have a name."""
    counts, name = bare_model(runner).predicate_counts.clone(), ""
    if best := next(filter(None, (hook.chosen() for hook in checkpoint_hooks(runner))), None):
        barrier()  # The first rank may still be writing the file.
        stored, name = read_model(best), best.name
        if not (is_scored and stored.training["meta"]["iter"] == runner.iter):
            return _scored(runner, loop, Candidate(name, stored.weights, counts))
    elif not is_scored:
        loop.run()
    records = runs.main_metric(loop).records
    return Candidate(name, scored_weights(runner), counts, runs.last_result(loop), records)


def _scored(runner: Any, loop: Any, candidate: Candidate) -> Candidate:
    runner.logger.info(f"Scoring {candidate.name}")
    candidate.load_into(bare_model(runner))
    metric = score_quietly(runner, loop, loop.dataloader, len(loop.dataloader.dataset))
    result = {"split": loop.dataloader.dataset.split, **metric.result}
    return replace(candidate, result=result, records=metric.records)


@torch.no_grad()
def score_quietly(runner: Any, loop: Any, batches: Any, size: int | None) -> Any:
    """A copy of the loop's metric after a pass that no hook sees, and that writes no file."""
    metric = copy(runs.main_metric(loop))
    metric.out_file, metric.results = None, []
    metric.options = replace(metric.options, task=bare_model(runner).task)
    metric.seen_triplets = metric.seen_triplets or runner.train_dataloader.dataset.seen_triplets()
    runner.model.eval()
    for batch in batches:
        with autocast(enabled=loop.fp16):
            samples = runner.model.test_step(batch)
        metric.process(batch, [sample.to_dict() for sample in samples])
    metric.evaluate(size)
    return metric


def _is_clearly_worse(runner: Any, trained: Candidate, start: Candidate) -> bool:
    """Whether one score has clearly fallen, and none has clearly risen."""
    evaluator = copy(runs.main_metric(runner.val_loop)).evaluator
    compared = evaluator.result(trained.records or [], start.records or [])["comparison"]
    clear = [each["difference"] for name in JUDGED_BY if _is_clear(each := compared[name])]
    return bool(clear) and max(clear) < 0


def _is_clear(change: dict[str, float]) -> bool:
    """On a handful of images no change is significant, so a large one counts too."""
    large = max(LARGE_POINTS, LARGE_SHARE * change["baseline"])
    return change["p"] < CLEAR_P or abs(change["difference"]) > large


def _sets_threshold(cfg: Any) -> bool:
    return cfg.model.decoder.type == "GraphDecoder" and "least_shown" not in cfg.model.decoder


def stand_in_loader(runner: Any, loop: Any) -> Any:
    """Training images on which to set the threshold, where there is no validation split.

    They are prepared as those of the held-out `loop` are. Made before training, so that a fault
    here costs no run.
    """
    if validates(runner) or not _sets_threshold(runner.cfg):
        return None
    cfg, stage = deepcopy(runner.cfg), "val" if loop is runner.val_loop else "test"
    training, held_out = runs.datasets(cfg, "train")[0], runs.datasets(cfg, stage)[0]
    dataset = {k: v for k, v in training.items() if k not in ("extra_labels", "held_out")} | {
        "pipeline": held_out.pipeline,
        "test_mode": True,
        "one_predicate_per_pair": False,
        "vocabulary": runner.train_dataloader.dataset.vocabulary,
        "max_images": held_out.get("max_images") if cfg.get("smoke") else STAND_IN_IMAGES,
    }
    return runner.build_dataloader({**cfg[f"{stage}_dataloader"], "dataset": dataset}, runner.seed)


def _set_threshold(runner: Any, loop: Any, chosen: Candidate, stand_in: Any) -> None:
    records, source = chosen.records, "the validation split"
    if stand_in is not None:
        records = score_quietly(runner, loop, stand_in, len(stand_in.dataset)).records
        source = f"{len(stand_in.dataset)} training images, as there is no validation split"
    runner.cfg.model.decoder.least_shown = threshold = _on_first_rank(least_shown, records)
    runner.logger.info(f"model.decoder.least_shown is {threshold}, from {source}")


def _on_first_rank(function: Any, *args: Any) -> Any:
    shared = [function(*args) if is_main_process() else None]
    broadcast_object_list(shared)
    return shared[0]
