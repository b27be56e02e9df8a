"""One self-contained HTML page about a file of predictions. It has no scripts."""

import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mmsgg import __version__
from mmsgg.evaluation import Evaluator
from mmsgg.evaluation.evaluator import further_results
from mmsgg.evaluation.groups import training_counts
from mmsgg.evaluation.matching import Scene
from mmsgg.evaluation.offline import MatchedFile
from mmsgg.graph import Annotations, SceneGraph
from mmsgg.graph.files import mark, writing
from mmsgg.report import gallery
from mmsgg.report.charts import confusion_tables, predicate_pairs, recall_chart
from mmsgg.report.gallery import DRAWN_K


def write_report(
    path: Path,
    result: dict[str, Any],
    evaluator: Evaluator,
    truths: Annotations,
    matched: MatchedFile,
) -> None:
    """Writes the page for `result`, which `evaluator` made from `matched` with `misses` on.

    The predictions are read once more, a line at a time, for the confusions and the gallery.
    """
    from jinja2 import Environment, PackageLoader, StrictUndefined

    loader = PackageLoader("mmsgg.report", "")
    pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    predicates = _predicates(result, evaluator)
    page = pages.get_template("page.html").render(
        version=__version__,
        mark=mark(path),
        names=(Path(matched.path).name, truths.path.name),
        result=result,
        results=[(each, _by_measure(each)) for each in (result, *further_results(result))],
        predicates=predicates,
        trained=training_counts(evaluator.seen, (), [1]) is not None,
        chart=recall_chart([row for row in predicates if row["count"]]),
        drawn_k=DRAWN_K,
        **_second_pass(evaluator, truths, matched),
    )
    with writing(path) as partial:
        partial.write_text(page, encoding="utf-8", errors="replace")


def _by_measure(result: dict[str, Any]) -> dict[str, dict[str, str]]:
    """The names of the scores, as {"R": {"20": "R@20"}, "PQ": {"": "PQ"}}."""
    table: dict[str, dict[str, str]] = {}
    for name, value in result.items():
        if isinstance(value, float):
            measure, _, k = name.partition("@")
            table.setdefault(measure, {})[k] = name
    return table


def _predicates(result: dict[str, Any], evaluator: Evaluator) -> list[dict[str, Any]]:
    """Commonest first: in training where that is known, and else among the scored triplets."""
    scores = result["per_predicate"]
    counts = training_counts(evaluator.seen, list(scores), [1])
    rows = [
        {**row, "name": name, "frequency": row["count"] if counts is None else int(counts[i])}
        for i, (name, row) in enumerate(scores.items())
    ]
    most = math.log1p(max(1, *(row["frequency"] for row in rows)))
    for row in rows:
        row["bar"] = 100 * math.log1p(row["frequency"]) / most
    return sorted(rows, key=lambda row: (-row["frequency"], row["name"]))


def _second_pass(evaluator: Evaluator, truths: Annotations, matched: MatchedFile) -> dict[str, Any]:
    protocol, names = evaluator.protocols[0], evaluator.vocabulary.predicates
    index = {truths.key(i): i for i in range(len(truths))}
    images = [record[0] for record in matched.records]
    pictured = [image for image in images if truths.has_picture(index[image.key])]
    groups = gallery.extremes(pictured or images)
    wanted = {image.key for group in groups.values() for image in group}
    confusions, figures = Counter[tuple[str, str]](), {}
    for image, prediction in zip(images, _scored(matched), strict=True):
        i = index[image.key]
        scene = Scene(truths.graph(i, protocol.masks), prediction, evaluator.labels, protocol)
        confusions.update((names[true], names[given]) for true, given in predicate_pairs(scene))
        if image.key in wanted:
            figures[image.key] = gallery.figure(image, prediction, truths, i, protocol.name)
    return {
        "confusions": confusion_tables(confusions),
        "gallery": {name: [figures[i.key] for i in group] for name, group in groups.items()},
        "pictured": len(pictured),
    }


def _scored(matched: MatchedFile) -> Iterator[SceneGraph]:
    """The predictions behind `matched.records`, in their order."""
    left_out = set(matched.other_images)
    return (graph for line, graph in matched.read() if line not in left_out)
