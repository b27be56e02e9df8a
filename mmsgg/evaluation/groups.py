"""Which predicates are frequent and which are rare, and which triplets training has seen."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from mmsgg.graph import Annotations, SceneGraph

# (subject label, predicate, object label)
Triplet = tuple[str, str, str]
GROUPS = ("head", "body", "tail")


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split(", "))


# BGNN's groups, which SGTR uses too: (head, body, tail) for VG150 and for Open Images V6.
_PUBLISHED = (
    (
        _names("behind, has, in, near, of, on, wearing"),
        _names(
            "above, and, at, attached to, belonging to, carrying, for, hanging from, holding, "
            "in front of, looking at, over, parked on, riding, sitting on, standing on, under, "
            "walking on, watching, wears, with"
        ),
        _names(
            "across, against, along, between, covered in, covering, eating, flying in, from, "
            "growing on, laying on, lying on, made of, mounted on, on back of, painted on, "
            "part of, playing, says, to, using, walking in"
        ),
    ),
    (
        _names("at, holds, wears, on, ride, contain, plays"),
        _names("hang, dance, inside of, kiss, interacts with, under, hits, kick"),
        _names(
            "surf, drink, holding hands, skateboard, catch, highfive, eat, cut, handshake, "
            "talk on phone, hug, throw, snowboard, ski, read"
        ),
    ),
)
RARE_BELOW = 500
# The 28 of PSG's 56 predicates that have fewer than RARE_BELOW instances.
_PSG_RARE = _names(
    "biting, catching, chasing, cleaning, climbing, cooking, crossing, drinking, entering, "
    "exiting, falling off, feeding, going down, guiding, jumping from, jumping over, kicking, "
    "kissing, on back of, opening, painted on, picking, playing with, pulling, pushing, "
    "slicing, talking to, throwing"
)


def seen_triplets(graphs: Iterable[SceneGraph]) -> Counter[Triplet]:
    """How often each triplet of labels occurs. Zero-shot recall needs only the keys."""
    if isinstance(graphs, Annotations):
        entities, predicates = graphs.vocabulary.entities, graphs.vocabulary.predicates
        counts = Counter(zip(*graphs.triplets().T.tolist(), strict=True))
        return Counter(
            {(entities[s], predicates[p], entities[o]): n for (s, o, p), n in counts.items()}
        )
    return Counter(
        (graph.entities[r.subject].label, r.predicate, graph.entities[r.object].label)
        for graph in graphs
        for r in graph.relations
    )


def training_counts(
    seen: Collection[Triplet] | None, names: Sequence[str], roles: Sequence[int]
) -> np.ndarray | None:
    """How often each name fills the given places of a triplet, if `seen` holds counts."""
    if not isinstance(seen, Mapping):
        return None
    counts: Counter[str] = Counter()
    for triplet, count in seen.items():
        for role in roles:
            counts[triplet[role]] += count
    return np.array([counts[name] for name in names])


def groups_by_count(names: Sequence[str], counts: np.ndarray) -> np.ndarray:
    """Each class's index into GROUPS: by falling count, in VG150's proportions of 7:21:22."""
    rank = np.lexsort((np.array(names, str), -counts)).argsort()
    return np.digitize(50 * rank, [7 * len(names), 28 * len(names)])


def predicate_groups(names: Sequence[str], counts: np.ndarray | None) -> np.ndarray | None:
    """Each predicate's index into GROUPS: the published one, or else by training counts."""
    for head, body, tail in _PUBLISHED:
        if head | body | tail == set(names):
            return np.array([(name in body) + 2 * (name in tail) for name in names])
    return None if counts is None else groups_by_count(names, counts)


def rare_predicates(names: Sequence[str], counts: np.ndarray | None) -> np.ndarray | None:
    """Bool [P]: PSG's rare predicates, or else those that are as rare in training."""
    if len(names) == 2 * len(_PSG_RARE) and _PSG_RARE.issubset(names):
        return np.array([name in _PSG_RARE for name in names])
    return None if counts is None else counts < RARE_BELOW
