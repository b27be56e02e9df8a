"""The one decoder: from any head's candidates to ranked triplets, for boxes and masks alike."""

import torch
from mmengine.structures import InstanceData
from torch import Tensor

from mmsgg.errors import InputError
from mmsgg.models.structures import Candidates
from mmsgg.registry import TASK_UTILS

NMS_BLOCK = 512
NMS_REACH = 4  # Triplets first given to NMS for each one that is wanted.


@TASK_UTILS.register_module()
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
    """

    def __init__(
        self,
        max_triplets: int = 100,
        max_pairs: int = 100,
        rescoring: bool = True,
        logit_adjust_tau: float = 0.0,
        nms_iou: float | None = 0.5,
        entity_power: float = 1.0,
        least_shown: float = 0.0,
    ) -> None:
        if max_triplets < 1 or max_pairs < 0:
            raise InputError("the decoder needs max_triplets from 1, and max_pairs from 0")
        self.least_shown = least_shown
        self.max_triplets = max_triplets
        self.max_pairs = max_pairs
        self.rescoring = rescoring
        self.logit_adjust_tau = logit_adjust_tau
        self.nms_iou = nms_iou
        self.entity_power = entity_power

    def __call__(
        self, candidates: Candidates, entities: InstanceData, overlaps: Tensor, counts: Tensor
    ) -> InstanceData:
        """Decodes one image.

        Args:
            entities: `labels` and `scores` of the N entities that the pairs index.
            overlaps: [N, N] their IoU.
            counts: [P] training triplets of each predicate.

        Returns:
            `pairs` [T, 2], `labels` [T], `scores` [T] and their `rows` [T] in `candidates`, by
            falling score.
        """
        scores = self.score(candidates, entities.scores, counts)
        twins = self._twins(entities, overlaps)
        reach = NMS_REACH
        while True:
            pool = self._pool(scores, reach)
            rows, predicates = pool // scores.shape[1], pool % scores.shape[1]
            triplets = torch.column_stack([candidates.pairs[rows], predicates])
            kept = triplet_nms(triplets, twins)
            leads = _leads_its_pair(triplets[kept], len(entities))
            # Many duplicate entities can use up the pool, and must not leave the list short.
            few_triplets = len(kept) < self.max_triplets < scores.numel() / reach
            few_pairs = leads.sum() < self.max_pairs < len(scores) / reach
            if not (few_triplets or few_pairs):
                break
            reach *= NMS_REACH
        wanted = leads & (leads.cumsum(0) <= self.max_pairs)
        wanted[: self.max_triplets] = True
        kept = kept[wanted]
        return InstanceData(
            pairs=triplets[kept, :2],
            labels=predicates[kept],
            scores=scores.flatten()[pool[kept]],
            rows=rows[kept],
        )

    def score(self, candidates: Candidates, entity_scores: Tensor, counts: Tensor) -> Tensor:
        """[K, P] whole-triplet scores; -1 for self-relations."""
        logits, weights = candidates.logits, candidates.weights
        if self.logit_adjust_tau:
            # A predicate that training never saw counts as seen once, not as infinitely rare.
            counts = counts.clamp(min=1)
            logits = logits - self.logit_adjust_tau * (counts / counts.sum()).log()
        if self.rescoring:
            weights = weights * entity_scores.pow(self.entity_power)[candidates.pairs].prod(1)
        scores = logits.sigmoid() * weights[:, None]
        scores[candidates.pairs[:, 0] == candidates.pairs[:, 1]] = -1
        return scores

    def _pool(self, scores: Tensor, reach: int) -> Tensor:
        """Flat indices of the entries of [K, P] `scores` that could be emitted, best first."""
        best, predicates = scores.max(1)
        # The best n triplets lie within the best n pairs, so no other pair needs sorting.
        rows = _top(best, reach * max(self.max_triplets, self.max_pairs))
        width = scores.shape[1]
        within = _top(scores[rows].flatten(), reach * self.max_triplets)
        pair_rows = rows[: reach * self.max_pairs]
        triplets = rows[within // width] * width + within % width
        pool = torch.cat([triplets, pair_rows * width + predicates[pair_rows]]).unique()
        values, order = scores.flatten()[pool].sort(descending=True, stable=True)
        return pool[order[values >= 0]]

    def _twins(self, entities: InstanceData, overlaps: Tensor) -> Tensor:
        """[N, N] whether two entities count as the same one."""
        # A head may propose one pair twice, and an empty box does not overlap itself.
        itself = torch.eye(len(entities), dtype=torch.bool, device=overlaps.device)
        if self.nms_iou is None:
            return itself
        return itself | ((overlaps > self.nms_iou) & (entities.labels[:, None] == entities.labels))


def _leads_its_pair(triplets: Tensor, num_entities: int) -> Tensor:
    """[T] whether each of the ranked triplets is the best of its pair."""
    rank = torch.arange(len(triplets), device=triplets.device)
    pair = triplets[:, 0] * num_entities + triplets[:, 1]
    first = rank.new_full((num_entities**2,), len(rank)).scatter_reduce_(0, pair, rank, "amin")
    return first[pair] == rank


def triplet_nms(triplets: Tensor, twins: Tensor) -> Tensor:
    """Greedy suppression, in blocks so that memory grows only linearly with T.

    Args:
        triplets: [T, 3] (subject, object, predicate), best first.
        twins: [N, N] whether two entities count as the same one.

    Returns:
        The indices of the survivors, in order.
    """
    kept = triplets.new_empty(0)
    for block in torch.arange(len(triplets), device=triplets.device).split(NMS_BLOCK):
        block = block[~_repeats(triplets[kept], triplets[block], twins).any(0)]
        suppresses = _repeats(triplets[block], triplets[block], twins).triu_(1)
        # Only survivors suppress. Each pass settles one more link of the longest chain.
        alive = torch.ones_like(block, dtype=torch.bool)
        while not torch.equal(alive, alive := ~suppresses[alive].any(0)):
            pass
        kept = torch.cat([kept, block[alive]])
    return kept


def _repeats(first: Tensor, second: Tensor, twins: Tensor) -> Tensor:
    """[len(first), len(second)] whether two triplets say the same."""
    # Whole rows are copied, which is many times faster than indexing entry by entry.
    subjects, objects = (twins[:, second[:, end]].index_select(0, first[:, end]) for end in (0, 1))
    predicates, rows = first[:, 2].unique(return_inverse=True)
    return subjects & objects & (predicates[:, None] == second[:, 2]).index_select(0, rows)


def _top(values: Tensor, count: int) -> Tensor:
    return values.topk(min(count, len(values))).indices
