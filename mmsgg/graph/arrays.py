"""Entities and relations as NumPy arrays, whose fields are indexed together."""

from typing import Any, Self

import numpy as np


class Columns:
    """Named arrays with one row for each item. Indexing selects the same rows of all of them."""

    def __init__(self, **columns: np.ndarray) -> None:
        if len(lengths := {len(column) for column in columns.values()}) > 1:
            raise ValueError(f"the columns {', '.join(columns)} have the lengths {lengths}")
        vars(self).update(columns)

    def __getattr__(self, name: str) -> np.ndarray:
        raise AttributeError(f"there is no column {name!r}")

    def __contains__(self, name: str) -> bool:
        return name in vars(self)

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(**{name: column[rows] for name, column in vars(self).items()})

    def having(self, **columns: np.ndarray) -> Self:
        """A copy with these columns added or replaced."""
        return type(self)(**vars(self) | columns)


class Relations(Columns):
    """Columns among which `pairs` [R, 2] holds positions of entities: the subject, the object."""

    def among(self, kept: np.ndarray) -> Self:
        """The relations that are left, renumbered, when the entities become `entities[kept]`.

        `kept` is a boolean mask, or distinct positions in any order.
        """
        kept = np.flatnonzero(kept) if kept.dtype == bool else kept
        moved = np.full(max(kept.max(initial=0), self.pairs.max(initial=0)) + 1, -1)
        moved[kept] = np.arange(len(kept))
        pairs = moved[self.pairs]
        return self.having(pairs=pairs)[(pairs >= 0).all(1)]

    def ends(self) -> np.ndarray:
        """The entities that take part, each once, in the order in which the relations meet them."""
        return np.array(list(dict.fromkeys(self.pairs.ravel().tolist())), np.int64)
