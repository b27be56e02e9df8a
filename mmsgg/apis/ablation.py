"""Trains several configs with several seeds, and compares them in one table."""

import csv
import json
import statistics
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmengine.config import Config

from mmsgg.apis.runs import METRICS_FILE
from mmsgg.apis.training import train
from mmsgg.engine.work_dir import find_checkpoints
from mmsgg.errors import InputError, suggestion
from mmsgg.graph.files import replacing

SETTINGS_FILE = "settings.json"
METRICS = ("R@20", "R@100", "mR@20", "mR@100")
HEAD = "model.relation_head."


@dataclass
class Row:
    """One config: what sets it apart from `base`, and each metric's value for each seed."""

    name: str
    base: str
    changes: str
    seeds: int
    scores: dict[str, list[float]]

    def summary(self, metric: str) -> tuple[float | None, float | None]:
        """The mean and the sample standard deviation, where there are enough values."""
        values = self.scores[metric]
        mean = statistics.mean(values) if values else None
        return mean, statistics.stdev(values) if len(values) > 1 else None


def ablate(
    configs: Mapping[str, Config],
    seeds: Sequence[int],
    work_dir: Path,
    metrics: Sequence[str] = METRICS,
) -> list[Row]:
    """Runs what is not finished in `work_dir`/NAME/seed_N, and writes table.md and table.csv.

    Every config gets its first seed before any gets its second, and the tables are written after
    each run, so that they are of use when the job is cut short.
    """
    runs = {(name, seed): work_dir / name / f"seed_{seed}" for seed in seeds for name in configs}
    for (name, _), folder in runs.items():
        _check_unchanged(folder, settings(configs[name]))
    results: dict[str, list[dict]] = {name: [] for name in configs}
    rows: list[Row] = []
    for (name, seed), folder in runs.items():
        if not (folder / METRICS_FILE).exists():
            _run(configs[name], seed, folder)
        results[name].append(_read(folder / METRICS_FILE))
        rows = list(_rows(configs, results, metrics))
        write_tables(rows, work_dir)
    scored = {key for each in results.values() for result in each for key in result}
    for metric in set(metrics) - scored:
        raise InputError(f"no run reports {metric!r}{suggestion(metric, scored)}")
    return rows


def settings(cfg: Config) -> dict[str, Any]:
    """A config's values by dotted key, as JSON data, without the seed and the work folder."""
    flat = dict(_flatten(json.loads(json.dumps(cfg.to_dict(), default=repr))))
    return {k: v for k, v in flat.items() if k not in ("work_dir", "resume", "randomness.seed")}


def differences(base: Mapping[str, Any], other: Mapping[str, Any]) -> list[str]:
    """What turns the settings `base` into `other`."""
    changed = [f"{key}={other[key]}" for key in other if key not in base or base[key] != other[key]]
    # The old arguments of a part that was replaced go without saying.
    replaced = tuple(c.split("=")[0].removesuffix("type") for c in changed if ".type=" in c)
    gone = [key for key in base if key not in other and base[key] is not None]
    return changed + [f"no {key}" for key in gone if not key.startswith(replaced)]


def markdown(rows: Sequence[Row]) -> str:
    """The table, with each score as the mean ± the standard deviation over seeds."""
    lines = [["Config", "Changes", "Seeds", *rows[0].scores]]
    lines.append(["---"] * len(lines[0]))
    for row in rows:
        changes = f"{row.base} with {row.changes}" if row.changes else ""
        scores = [
            " ± ".join(f"{value:.1f}" for value in row.summary(metric) if value is not None)
            for metric in row.scores
        ]
        lines.append([row.name, changes, str(row.seeds), *scores])
    escaped = ([cell.replace("|", "\\|") for cell in line] for line in lines)
    return "".join(f"| {' | '.join(line)} |\n" for line in escaped)


def write_tables(rows: Sequence[Row], folder: Path) -> None:
    """Writes table.md and table.csv."""
    with replacing(folder / "table.md") as partial:
        partial.write_text(markdown(rows), encoding="utf-8")
    columns = [f"{metric} {part}" for metric in rows[0].scores for part in ("mean", "std")]
    with (
        replacing(folder / "table.csv") as partial,
        partial.open("w", newline="", encoding="utf-8") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(["config", "base", "changes", "seeds", *columns])
        for row in rows:
            scores = [value for metric in row.scores for value in row.summary(metric)]
            writer.writerow([row.name, row.base, row.changes, row.seeds, *scores])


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


def _rows(
    configs: Mapping[str, Config], results: Mapping[str, list[dict]], metrics: Sequence[str]
) -> Iterator[Row]:
    """Each config is described by its differences from the most similar one before it."""
    earlier: dict[str, dict] = {}
    for name, cfg in configs.items():
        own = settings(cfg)
        options = {base: differences(theirs, own) for base, theirs in earlier.items()}
        base = min(options, key=lambda each: len(options[each]), default="")
        changes = ", ".join(options.get(base, ())).replace(HEAD, "")
        scores = {m: [r[m] for r in results[name] if r.get(m) is not None] for m in metrics}
        earlier[name] = own
        yield Row(name, base, changes, len(results[name]), scores)


def _flatten(value: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    nested = isinstance(value, list) and any(isinstance(part, dict) for part in value)
    if nested or isinstance(value, dict):
        for key, part in enumerate(value) if nested else value.items():
            yield from _flatten(part, f"{prefix}{key}.")
    else:
        yield prefix[:-1], value
