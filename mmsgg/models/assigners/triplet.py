"""SGTR's triplet matching: which predicate node stands for which true triplet."""

from collections.abc import Sequence

import torch
from mmdet.structures import SampleList
from torch import Tensor

from mmsgg.errors import InputError
from mmsgg.models.assigners.hungarian import solve
from mmsgg.models.assigners.triplet_costs import Proposals
from mmsgg.models.finite import total_cost
from mmsgg.models.triplets import TrueTriplets
from mmsgg.registry import TASK_UTILS


@TASK_UTILS.register_module()
class TripletAssigner:
    """A node costs as much as the cheapest of its K triplets, and takes at most one true triplet.

    Args:
        match_costs: registered cost terms, which are summed.
        top_k: K, the triplets that the neck assembles for each node. With 0, a node is judged by
            its own indicators.
    """

    def __init__(self, match_costs: Sequence[dict], top_k: int = 25) -> None:
        if not match_costs:
            raise InputError("TripletAssigner needs at least one term in match_costs")
        self.match_costs = [TASK_UTILS.build(term) for term in match_costs]
        self.top_k = top_k

    @torch.no_grad()
    def assign(self, proposals: Proposals, truth: TrueTriplets, samples: SampleList) -> Tensor:
        """[L, T] each true triplet's node in each layer, or UNMATCHED if its image has too few."""
        cost = torch.as_tensor(sum(term(proposals, truth) for term in self.match_costs)).amin(-1)
        broken = truth.images[~cost.isfinite().all(2).all(0)]
        if len(broken):  # The terms are large, so they are kept apart only to name the culprit.
            terms = {type(term).__name__: term(proposals, truth).sum() for term in self.match_costs}
            total_cost(terms, samples[int(broken[0])])
        counts = truth.images.bincount(minlength=len(samples)).tolist()
        nodes = [torch.cat([solve(image) for image in layer.split(counts)]) for layer in cost.cpu()]
        return torch.stack(nodes).to(cost.device)
