"""Which predicates a model gives in place of the true ones."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from mmsgg.evaluation.matching import Scene

MATRIX_SIZE, LISTED = 20, 12


def predicate_pairs(scene: Scene) -> Iterator[tuple[int, int]]:
    """The true and the best predicted predicate of each true triplet whose pair was proposed.

    Where the best one is another true predicate of the same pair, nothing was confused, and the
    triplet is left out.
    """
    truth, joined = scene.truth, scene.pair_hits(scene.unconstrained())
    pairs, predicates = truth.pairs().tolist(), truth.predicates.tolist()
    labelled = set(zip(pairs, predicates, strict=True))
    for g in np.flatnonzero(joined.any(axis=1)).tolist():
        best = int(scene.prediction.predicates[joined[g].argmax()])
        if best == predicates[g] or (pairs[g], best) not in labelled:
            yield predicates[g], best


def confusion_tables(counts: Counter[tuple[str, str]]) -> dict[str, Any]:
    """The matrix of the commonest true predicates, in percent of each row, and the worst cells."""
    totals = Counter[str]()
    for (true, _), count in counts.items():
        totals[true] += count
    names = sorted(totals, key=lambda name: (-totals[name], name))[:MATRIX_SIZE]
    rows = []
    for true in names:
        cells = [counts[true, given] for given in names]
        shares = [100 * cell / totals[true] for cell in (*cells, totals[true] - sum(cells))]
        rows.append({"name": true, "count": totals[true], "shares": shares})
    errors = sorted((-n, true, given) for (true, given), n in counts.items() if true != given)
    worst = [(true, given, -n, -100 * n / totals[true]) for n, true, given in errors[:LISTED]]
    return {"names": names, "rows": rows, "worst": worst}
