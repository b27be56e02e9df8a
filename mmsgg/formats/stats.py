"""The counts that `mmsgg data stats` gives."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from mmsgg.graph import Annotations
from mmsgg.graph.annotations import pair_ids


def _ranked(names: Sequence[str], counts: np.ndarray) -> dict[str, int]:
    return dict(Counter(dict(zip(names, counts.tolist(), strict=True))).most_common())


def statistics(parts: Sequence[Annotations]) -> dict[str, Any]:
    """The counts of some splits of one data set, together."""
    names = parts[0].vocabulary
    tables = [part.relation_table() for part in parts]
    offsets = np.cumsum([0, *map(len, parts)])
    for table, offset in zip(tables, offsets, strict=False):
        table[:, 0] += offset
    table = np.concatenate(tables)
    size = max(len(names.predicates), 1)
    distinct = np.unique(pair_ids(table) * size + table[:, 3])
    predicates_per_pair = np.bincount(distinct // size)
    several = int((predicates_per_pair > 1).sum())
    entities = np.sum([part.entity_counts() for part in parts], axis=0)
    predicates = np.bincount(table[:, 3], minlength=len(names.predicates))
    return {
        "images": int(offsets[-1]),
        "images_with_relations": len(np.unique(table[:, 0])),
        "entities": int(entities.sum()),
        "relations": len(table),
        "repeated_relations": len(table) - len(distinct),
        "self_relations": int((table[:, 1] == table[:, 2]).sum()),
        "pairs": len(predicates_per_pair),
        "pairs_with_several_predicates": several,
        "percent_of_pairs_with_several": round(100 * several / max(len(predicates_per_pair), 1), 2),
        "entity_classes": len(names.entities),
        "predicate_classes": len(names.predicates),
        "entity_counts": _ranked(names.entities, entities),
        "predicate_counts": _ranked(names.predicates, predicates),
    }
