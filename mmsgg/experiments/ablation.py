"""Trains several configs with several seeds, and compares them in one table."""

import json
from collections.abc import Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

from mmengine.config import Config

from mmsgg.config.differences import differences, settings
from mmsgg.engine.training import train
from mmsgg.engine.work_dir import METRICS_FILE, find_checkpoints
from mmsgg.errors import InputError, suggestion
from mmsgg.experiments.ablation_table import Row, table_rows, write_tables
from mmsgg.graph.files import replacing

SETTINGS_FILE = "settings.json"
# What the papers report. DSGG's tables compare with the first six, SGTR's with the next four, and
# those on Open Images with the rest and mR@50.
METRICS = (
    *("R@20", "R@50", "R@100", "mR@20", "mR@50", "mR@100"),
    *("ngR@50", "ngR@100", "ngmR@50", "ngmR@100"),
    *("microR@50", "wmAP_rel", "wmAP_phr", "score_wtd"),
)


def ablate(
    configs: Mapping[str, Config],
    seeds: Sequence[int],
    work_dir: Path,
    metrics: Sequence[str] | None = None,
) -> list[Row]:
    """Runs what is not finished in `work_dir`/NAME/seed_N, and writes table.md and table.csv.

    Every config gets its first seed before any gets its second, and the tables are written after
    each run, so that they are of use when the job is cut short. Their columns are `metrics`, or
    else those of METRICS that the runs report.
    """
    runs = {(name, seed): work_dir / name / f"seed_{seed}" for seed in seeds for name in configs}
    for (name, _), folder in runs.items():
        _check_unchanged(folder, settings(configs[name]))
    results: dict[str, list[dict]] = {name: [] for name in configs}
    rows: list[Row] = []
    scored: set[str] = set()
    for (name, seed), folder in runs.items():
        if not (folder / METRICS_FILE).exists():
            _run(configs[name], seed, folder)
        result = _read(folder / METRICS_FILE)
        # A run that hands back its starting model keeps its own scores apart.
        results[name].append(result | result.get("trained", {}))
        scored |= results[name][-1].keys()
        columns = metrics or [metric for metric in METRICS if metric in scored]
        rows = list(table_rows(configs, results, columns))
        write_tables(rows, work_dir)
    for metric in set(metrics or ()) - scored:
        raise InputError(f"no run reports {metric!r}{suggestion(metric, scored)}")
    return rows


def _run(cfg: Config, seed: int, folder: Path) -> None:
    with replacing(folder / SETTINGS_FILE) as partial:
        partial.write_text(json.dumps(settings(cfg), indent=1))
    cfg = deepcopy(cfg)
    cfg.merge_from_dict({"work_dir": str(folder), "randomness.seed": seed, "resume": True})
    train(cfg)


def _check_unchanged(folder: Path, wanted: dict[str, Any]) -> None:
    """A result or a checkpoint from other settings must not pass for one of these."""
    begun = (folder / METRICS_FILE).exists() or find_checkpoints(folder)
    recorded = folder / SETTINGS_FILE
    if begun and recorded.exists() and (changes := differences(_read(recorded), wanted)):
        raise InputError(
            f"{folder} holds a run with other settings (now {', '.join(changes[:3])}). "
            "Remove it, or choose another --work-dir"
        )


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged: {error}") from error
