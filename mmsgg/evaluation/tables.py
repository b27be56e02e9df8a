"""A result as text for the terminal."""

from collections.abc import Iterator, Mapping
from typing import Any

from mmsgg.evaluation.evaluator import further_results

_SECTIONS = {
    "recall_by_size": "Recall by entity size",
    "entity_recall": "Entity recall",
    "misses": "Share of true triplets",
    "intervals": "95% interval",
    "comparison": "Against the baseline",
}


def format_result(result: Mapping[str, Any], per_predicate: bool = False) -> str:
    """Every score and analysis in a result as plain tables, for each of its protocols."""
    results = [result, *further_results(dict(result))]
    return "\n\n".join(block for one in results for block in _blocks(one, per_predicate) if block)


def _blocks(result: Mapping[str, Any], per_predicate: bool) -> Iterator[str]:
    counts = [name for name in ("images", "triplets", "unseen_triplets") if name in result]
    counted = ", ".join(f"{result[name]:,} {name.replace('_', ' ')}" for name in counts)
    yield f"Protocol {result['protocol']}, task {result['task']}: {counted}. Scores are in percent."
    yield from _scores("", result)
    for name, subset in result.get("subsets", {}).items():
        unit, count = next(iter(subset.items()))
        yield from _scores(f"{name.capitalize()} subset, {count:,} {unit}", subset)
    if per_predicate:
        yield _table("Predicate", result["per_predicate"])
    for key, title in _SECTIONS.items():
        yield _table(title, result.get(key, {}))


def _scores(title: str, values: Mapping[str, Any]) -> Iterator[str]:
    """A table with one column per K, then one of the scores that have no K."""
    by_k: dict[str, dict[str, float]] = {}
    others = {}
    for name, value in values.items():
        if isinstance(value, float):
            measure, at, k = name.partition("@")
            if at:
                by_k.setdefault(measure, {})[at + k] = value
            else:
                others[name] = {"": value}
    yield _table(title, by_k)
    yield _table("", others)


def _table(title: str, rows: Mapping[str, Mapping[str, Any]]) -> str:
    if not rows:
        return ""
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    lines = [[title, *columns]]
    lines += [[name, *(_cell(c, row.get(c, "")) for c in columns)] for name, row in rows.items()]
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip()
        for name, *cells in lines
        if name or any(cells)
    )


def _cell(column: str, value: Any) -> str:
    return f"{value:.{3 if column == 'p' else 2}f}" if isinstance(value, float) else str(value)
