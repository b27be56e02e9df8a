"""SGTR's triplet matching: which predicate node stands for which true triplet."""

from collections.abc import Sequence

import torch
from mmdet.structures import SampleList
from torch import Tensor

from mmsgg.errors import InputError
from mmsgg.models.assigners.hungarian import UNMATCHED, solve
from mmsgg.models.assigners.triplet_costs import Proposals
from mmsgg.models.finite import total_cost
from mmsgg.models.triplets import Assembled, TrueTriplets, giou
from mmsgg.registry import TASK_UTILS


@TASK_UTILS.register_module()
class TripletAssigner:
    """A node costs as much as the cheapest of its K triplets, and takes at most one true triplet.

    Args:
        match_costs: registered cost terms, which are summed.
        top_k: K, the triplets that the neck assembles for each node. With 0, a node is judged by
            its own indicators.
        min_overlap: a match stands only if both ends of the node's triplet have at least this
            GIoU with their true boxes. Otherwise a pair that no node has found teaches its
            predicate to some other pair. The paper has no such limit.
    """

    def __init__(
        self, match_costs: Sequence[dict], top_k: int = 25, min_overlap: float | None = None
    ) -> None:
        if not match_costs:
            raise InputError("TripletAssigner needs at least one term in match_costs")
        self.match_costs = [TASK_UTILS.build(term) for term in match_costs]
        self.top_k, self.min_overlap = top_k, min_overlap

    @torch.no_grad()
    def assign(self, proposals: Proposals, truth: TrueTriplets, samples: SampleList) -> Tensor:
        """[L, T] each true triplet's node in each layer, or UNMATCHED."""
        total = torch.as_tensor(sum(term(proposals, truth) for term in self.match_costs))
        cost, cheapest = total.min(-1)
        broken = truth.images[~cost.isfinite().all(2).all(0)]
        if len(broken):  # The terms are large, so they are kept apart only to name the culprit.
            terms = {type(term).__name__: term(proposals, truth).sum() for term in self.match_costs}
            total_cost(terms, samples[int(broken[0])])
        counts = truth.images.bincount(minlength=len(samples)).tolist()
        nodes = [torch.cat([solve(image) for image in layer.split(counts)]) for layer in cost.cpu()]
        match = torch.stack(nodes).to(cost.device)
        if self.min_overlap is None:
            return match
        overlaps = _overlaps(proposals.assembled, truth, match, cheapest)
        return match.masked_fill(overlaps < self.min_overlap, UNMATCHED)


def _overlaps(assembled: Assembled, truth: TrueTriplets, match: Tensor, ranks: Tensor) -> Tensor:
    """[L, T] the GIoU of the worse end of each matched node's triplet of rank `ranks` [L, T, Q]."""
    layers = torch.arange(len(match), device=match.device)[:, None]
    rank = ranks.gather(2, match.clamp(min=0)[..., None])[..., 0]
    picks = assembled.picks[layers, truth.images, :, match, rank]
    boxes = assembled.boxes[layers[..., None], truth.images[:, None], picks]
    return giou(boxes, truth.boxes.expand_as(boxes), aligned=True).amin(-1)
