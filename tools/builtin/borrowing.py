"""Gives boxes to triplets that have none, from labelled pairs with similar names.

"Ear of dog" takes the boxes of some "person has face", reversed. Without this, the prior would know
how boxes lie only in other annotators' words, and would correct the crowd's words towards those.
"""

from collections import Counter, defaultdict

import numpy as np
import torch
from torch import Tensor

from mmsgg.inference.words import english
from mmsgg.inference.words.text import embed

from .labels import Habit, Source, Triplet

DRAWN = 120_000
CHOICES = 96  # Donors compared for each triplet.
LEAST_DONORS = 50
#: A labelled predicate, and those that its boxes fit too: as they are, and reversed.
FITS = {
    "have": (["with"], ["of", "on"]),
    "wear": (["in", "with", "have"], ["of", "on"]),
    "on": ([], ["have", "with"]),
}


def borrow_boxes(counts: Counter[Triplet], donor: Source, weight: float) -> Source:
    """Related pairs drawn from `counts`, and three times as many unrelated ones."""
    names = sorted({name for s, _, o in counts for name in (s, o)} | set(donor.names))
    ids = {name: i for i, name in enumerate(names)}
    embedded = torch.tensor(embed(tuple(names)))
    similarity, boxes = embedded @ embedded.T, torch.cat(donor.boxes)
    labels = torch.tensor([ids[name] for name in donor.names])

    def borrowed(pairs: Tensor, donors: Tensor) -> Tensor:
        choices = donors[torch.randint(len(donors), (len(pairs), CHOICES))]
        best = similarity[pairs[:, None], labels[choices]].sum(2).argmax(1)
        return boxes[choices[torch.arange(len(pairs)), best]]

    pools = _pools(donor)
    kinds = {p: _kind(english.key(p), pools) for p in {p for _, p, _ in counts}}
    usable = [triplet for triplet in counts if kinds[triplet[1]]]
    weights = torch.tensor([float(counts[triplet]) for triplet in usable])
    drawn = [usable[i] for i in torch.multinomial(weights, DRAWN, replacement=True).tolist()]
    related = torch.tensor([(ids[s], ids[o]) for s, _, o in drawn])
    places = torch.zeros(DRAWN, 2, 4)
    for kind, donors in pools.items():
        chosen = torch.tensor([kinds[predicate] == kind for _, predicate, _ in drawn])
        places[chosen] = borrowed(related[chosen], donors)

    # The same names elsewhere in an image, and names that meet through a third, as hat and shirt.
    both = torch.cat([related, related.flip(1)])[torch.randperm(2 * DRAWN)]
    neighbours = both[both[:, 0].argsort(stable=True), 1]
    unrelated = torch.cat([both[:DRAWN], torch.stack([neighbours, neighbours.roll(1)], 1)])
    donors = torch.from_numpy(np.concatenate(donor.unrelated))
    elsewhere = [borrowed(part, donors) for part in unrelated.split(DRAWN // 4)]
    return Source(
        (0, weight),
        Habit.CROWD,
        Counter(counts),
        True,
        [names[i] for i in torch.cat([related, unrelated]).flatten().tolist()],
        [torch.cat([places, *elsewhere]).flatten(0, 1)],
        [(2 * i, 2 * i + 1, predicate) for i, (_, predicate, _) in enumerate(drawn)],
        [np.arange(2 * DRAWN, 8 * DRAWN).reshape(-1, 2)],
    )


def _pools(donor: Source) -> dict[str, Tensor]:
    """The entity numbers [K, 2] of the pairs that can lend their boxes to each usual predicate."""
    pools = defaultdict(list)
    fits = {english.key(name): lists for name, lists in FITS.items()}
    for subject, object_, predicate in donor.related:
        kind = english.usual(english.key(predicate))
        direct, reverse = fits.get(kind, ([], []))
        for name in kind, *map(english.key, direct):
            pools[name].append((subject, object_))
        for name in reverse:
            pools[english.key(name)].append((object_, subject))
    return {kind: torch.tensor(rows) for kind, rows in pools.items() if len(rows) >= LEAST_DONORS}


def _kind(word: str, pools: dict[str, Tensor]) -> str | None:
    kinds = english.usual(word), english.implied(word), english.kind(word) == "action" and "hold"
    return next((kind for kind in kinds if kind and kind in pools), None)
