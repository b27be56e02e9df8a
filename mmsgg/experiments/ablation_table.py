"""The table that compares configs over their seeds."""

import csv
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from mmengine.config import Config

from mmsgg.config.differences import differences, settings
from mmsgg.graph.files import replacing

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


def table_rows(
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
