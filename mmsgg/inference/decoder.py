"""The one decoder: from any head's candidates to ranked triplets, for boxes and masks alike."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from mmsgg.errors import InputError
from mmsgg.graph.arrays import Columns, Relations
from mmsgg.inference.boxes import corners, generalised_overlaps

NMS_REACH = 4  # Triplets first given to NMS for each one that is wanted.
# NMS looks no deeper. Only queries that have collapsed onto each other fill so long a list.
MAX_POOL = 32_768


@dataclass
class GraphDecoder:
    """Scores, suppresses and ranks triplets.

    It emits the best `max_triplets` triplets together with the best predicate of each of the best
    `max_pairs` pairs. The best 100 triplets alone cover far fewer than 100 pairs, and would
    understate recall under the graph constraint.

    Args:
        rescoring: multiply each triplet's score by its two entities' scores.
        entity_power: raise those to this power first. A dense head has learnt to score pairs of
            doubtful entities low, so the paper's 1 counts that doubt twice.
        logit_adjust_tau: subtract this times the log of each predicate's share of the training
            triplets from its logit, which trades recall for mean recall.
        nms_iou: drop a triplet when a better one has the same three labels and both of its
            entities overlap by more than this. None turns that off.
        least_shown: the score below which `predict` leaves a relation out of its default graph.
        clip_boxes: keep boxes within the image, which some authors' code does not.
        sgtr_nms: suppress as the code of SGTR's authors does; see `sgtr_nms`.
    """

    max_triplets: int = 100
    max_pairs: int = 100
    rescoring: bool = True
    logit_adjust_tau: float = 0.0
    nms_iou: float | None = 0.5
    entity_power: float = 1.0
    least_shown: float = 0.0
    clip_boxes: bool = True
    sgtr_nms: bool = False

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            kinds = int if name.startswith("max_") else int | float
            if not isinstance(value, kinds) and (name, value) != ("nms_iou", None):
                raise InputError(f"the decoder's {name} cannot be {value!r}")
        if self.max_triplets < 1 or self.max_pairs < 0:
            raise InputError("the decoder needs max_triplets from 1, and max_pairs from 0")

    def __call__(
        self, candidates: Relations, entities: Columns, overlaps: np.ndarray, counts: np.ndarray
    ) -> Relations:
        """Decodes one image. A logit of -inf rules its triplet out.

        Args:
            entities: `labels` and `scores` of the N entities that the pairs index.
            overlaps: [N, N] their IoU.
            counts: [P] training triplets of each predicate.

        Returns:
            The candidates' rows by falling score, each with its predicate `labels` and `scores`.
        """
        logits, weights = self.factors(
            candidates.pairs, candidates.logits, candidates.weights, entities.scores, counts
        )
        twins, reach = self._twins(entities, overlaps), NMS_REACH
        while True:
            rows, labels, scores = self._pool(logits, weights, candidates.pairs, reach)
            if self.sgtr_nms:
                kept = sgtr_nms(candidates.pairs[rows], labels, twins, scores, entities.scores)
            else:
                kept = triplet_nms(candidates.pairs[rows], labels, twins)
            leads = _leads_its_pair(candidates.pairs[rows[kept]], len(entities))
            # Many duplicate entities can use up the pool, and must not leave the list short.
            few_triplets = len(kept) < self.max_triplets < logits.size / reach
            few_pairs = leads.sum() < self.max_pairs < len(logits) / reach
            reach *= NMS_REACH
            if not (few_triplets or few_pairs) or reach * self.max_triplets > MAX_POOL:
                break
        wanted = leads & (leads.cumsum() <= self.max_pairs)
        wanted[: self.max_triplets] = True
        kept = kept[wanted]
        return candidates[rows[kept]].having(labels=labels[kept], scores=scores[kept])

    def factors(
        self, pairs: Any, logits: Any, weights: Any, entity_scores: Any, counts: np.ndarray
    ) -> tuple[Any, Any]:
        """Logits [K, P] and weights [K], such that a triplet scores sigmoid(logit) * weight.

        This takes tensors as well as arrays, so that pruning and export rank as the decoder does.
        """
        if self.logit_adjust_tau:
            # A predicate that training never saw counts as seen once, not as infinitely rare.
            shares = counts.clip(min=1) / counts.clip(min=1).sum()
            shift = (self.logit_adjust_tau * np.log(shares)).astype(np.float32)
            logits = logits - (
                shift if isinstance(logits, np.ndarray) else logits.new_tensor(shift)
            )
        if self.rescoring:
            powers = entity_scores**self.entity_power
            weights = weights * (powers[pairs[:, 0]] * powers[pairs[:, 1]])
        return logits, weights

    def _pool(
        self, logits: np.ndarray, weights: np.ndarray, pairs: np.ndarray, reach: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows, predicates and scores of the triplets that could be emitted, best first."""
        width, best = logits.shape[1], logits.argmax(1)
        rows = np.flatnonzero(pairs[:, 0] != pairs[:, 1])
        leading = sigmoid(logits[rows, best[rows]]) * weights[rows]
        # The best n triplets lie within the best n pairs, so no other pair needs scoring.
        rows = rows[_top(leading, reach * max(self.max_triplets, self.max_pairs))]
        within = _top(sigmoid(logits[rows]) * weights[rows, None], reach * self.max_triplets)
        leaders = rows[: reach * self.max_pairs]
        entries = rows[within // width] * width + within % width, leaders * width + best[leaders]
        rows, labels = np.divmod(np.union1d(*entries), width)
        scores = sigmoid(logits[rows, labels]) * weights[rows]
        order = np.argsort(-scores, kind="stable")
        order = order[(logits[rows, labels] > -np.inf)[order] & (scores[order] >= 0)]
        return rows[order], labels[order], scores[order]

    def _twins(self, entities: Columns, overlaps: np.ndarray) -> np.ndarray:
        """Whether two entities count as the same one, as [N, N]."""
        # A head may propose one pair twice, and an empty box does not overlap itself.
        itself = np.eye(len(entities), dtype=bool)
        if self.nms_iou is None:
            return itself
        if self.sgtr_nms:
            overlaps = generalised_overlaps(corners(corners(entities.extents)))
        return itself | ((overlaps > self.nms_iou) & (entities.labels[:, None] == entities.labels))


def sigmoid(logits: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-logits))


def triplet_nms(pairs: np.ndarray, predicates: np.ndarray, twins: np.ndarray) -> np.ndarray:
    """The positions of the ranked triplets that no better survivor repeats.

    Sets of entities are the bits of an integer, so a suppressed triplet costs one look-up.
    """
    bits = [int.from_bytes(row, "little") for row in np.packbits(twins, 1, bitorder="little")]
    alike = [row.nonzero()[0].tolist() for row in twins]
    taken: dict[tuple[int, int], int] = defaultdict(int)  # Objects, by predicate and subject.
    kept = []
    for position, (subject, object_, label) in enumerate(np.c_[pairs, predicates].tolist()):
        if not taken[label, subject] >> object_ & 1:
            kept.append(position)
            for twin in alike[subject]:
                taken[label, twin] |= bits[object_]
    return np.array(kept, np.int64)


def sgtr_nms(
    pairs: np.ndarray,
    predicates: np.ndarray,
    twins: np.ndarray,
    scores: np.ndarray,
    entity_scores: np.ndarray,
) -> np.ndarray:
    """`triplet_nms` with the two bugs that SGTR's published scores rest on.

    A survivor suppresses a repeat only if it also leads with the entities' scores counted twice.
    The `twins` come from the GIoU of corners that were converted to corners a second time.
    """
    keys = scores * entity_scores[pairs[:, 0]] * entity_scores[pairs[:, 1]]
    kept = np.zeros(len(pairs), bool)
    for position, pair in enumerate(pairs):
        rivals = kept & (predicates == predicates[position]) & (keys > keys[position])
        kept[position] = not twins[pair, pairs[rivals]].all(1).any()
    return np.flatnonzero(kept)


def _leads_its_pair(pairs: np.ndarray, num_entities: int) -> np.ndarray:
    """Whether each of the ranked triplets is the best of its pair."""
    leads = np.zeros(len(pairs), bool)
    leads[np.unique(pairs[:, 0] * num_entities + pairs[:, 1], return_index=True)[1]] = True
    return leads


def _top(values: np.ndarray, count: int) -> np.ndarray:
    """The flat positions of the `count` largest values, largest first."""
    values = -values.ravel()
    best = np.argpartition(values, count)[:count] if count < len(values) else np.arange(len(values))
    return best[np.lexsort((best, values[best]))]
