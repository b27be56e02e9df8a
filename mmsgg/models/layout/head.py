"""A relation head that reads an entity's label and box first, and its appearance second.

"A person with a small box on top wears a hat" can be learnt from labels alone, with no images
and in seconds. Appearance then only has to correct that.
"""

from typing import Any

import torch
import torch.nn.functional as F
from mmdet.structures import DetDataSample, SampleList
from mmdet.structures.bbox import bbox_xyxy_to_cxcywh
from mmengine.dist import broadcast, is_main_process
from torch import Tensor, nn

from mmsgg.graph import Vocabulary
from mmsgg.inference.words.predicates import meanings
from mmsgg.inference.words.vocabulary import own_rows
from mmsgg.models.adapters.base import true_corners
from mmsgg.models.assigners import UNMATCHED
from mmsgg.models.layout.fitting import Fitting, Layout
from mmsgg.models.layout.owl_vit import stand_ins
from mmsgg.models.layout.prior import PairPrior
from mmsgg.models.losses import shared_count
from mmsgg.models.relation_head import RelationHead
from mmsgg.models.structures import Candidates, Queries, TrainingStart
from mmsgg.models.transfers import upload
from mmsgg.registry import MODELS

EPSILON = 1e-7


@MODELS.register_module()
class LayoutHead(RelationHead):
    """Scores each predicate of a pair, given that both entities are real and rightly labelled.

    So it trains on the pairs of true entities alone, a few dozen an image and not N x N, and leaves
    doubt about entities to their own scores. `prepare` fits its `layout` ahead of the rest.

    Args:
        prior: the arguments of the built-in model's `PairPrior`, which stays frozen and serves any
            words. For the model's own words, its probability is averaged with the learnt one.
        adapts: whether there are parts that learn a data set's own words.
    """

    tasks = ("sgdet", "sgcls", "predcls")
    reads_extra_labels = True

    def __init__(
        self,
        embed_dims: int,
        num_classes: int,
        num_predicates: int,
        layout_dims: int = 256,
        hidden_dims: int = 128,
        dropout: float = 0.3,
        loss_weight: float = 1.0,
        prior: dict | None = None,
        adapts: bool = True,
    ) -> None:
        super().__init__(embed_dims, num_classes, num_predicates)
        self.loss_weight, self.adapts, self.fitting = loss_weight, adapts, Fitting()
        self.vocabulary: Vocabulary | None = None
        #: The embeddings [C, E] of the model's own classes, which `prepare` shows to the prior.
        self.names: Tensor | None = None
        self.prior = PairPrior(**prior).requires_grad_(False) if prior else None
        if adapts:
            self.layout = Layout(num_classes, num_predicates, layout_dims)
            self.roles = nn.Sequential(nn.Dropout(dropout), nn.Linear(embed_dims, 2 * hidden_dims))
            self.context = nn.Linear(layout_dims, hidden_dims, bias=False)
            self.classifier = nn.Linear(hidden_dims, num_predicates)
            nn.init.zeros_(self.classifier.weight)
            nn.init.zeros_(self.classifier.bias)

    @property
    def open_vocabulary(self) -> bool:  # type: ignore[override]
        return self.prior is not None and bool(self.prior.centre.any())

    @property
    def capabilities(self) -> dict[str, Any]:
        """The fields of `Capabilities` that follow from the prior."""
        learnt = self.prior.learnt if self.prior else ""
        return {"learnt_predicates": learnt, "calibrated": not self.adapts}

    def stand_ins(self) -> dict[str, dict[str, Tensor]]:
        """The built-in model's file has only the prior, and older files have none."""
        return stand_ins(self, "prior", ["layout", "roles", "context", "classifier"])

    def set_vocabulary(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary

    def prepare(self, dataset: Any, start: TrainingStart) -> None:
        if is_main_process():
            usable = self.open_vocabulary and self.names is not None
            share = self.fitting.fit(self.layout, dataset, start, self._guess if usable else None)
            if self.prior and share is not None:
                self.prior.share.fill_(share)
        for weight in *self.layout.parameters(), *([self.prior.share] if self.prior else []):
            broadcast(weight.data)

    def _guess(self, labels: Tensor, boxes: Tensor) -> Tensor:
        """The prior's probabilities [K, P] for K pairs. An unfamiliar predicate has NaN."""
        assert self.prior is not None and self.names is not None and self.vocabulary is not None
        like = self.prior.centre
        inputs = upload(self.names[labels], like), upload(boxes, like)
        probabilities, familiar = self._prior(*inputs, self.vocabulary)
        return probabilities[:, 0, 1].where(familiar, torch.nan).cpu()

    def forward(self, queries: Queries, samples: SampleList) -> tuple[Queries, Vocabulary | None]:
        """Which pairs are wanted is known only after matching, so nothing is scored yet."""
        return queries, (samples[0].get("vocabulary") if samples else None) or self.vocabulary

    def loss(self, output: Any, matches: list[Tensor], samples: SampleList) -> dict[str, Tensor]:
        batch = output[0].features
        total, count = batch.new_zeros(()), batch.new_zeros(())
        for features, match, sample in zip(batch, matches, samples, strict=True):
            pairs, targets, counted = self._targets(match != UNMATCHED, sample)
            boxes = bbox_xyxy_to_cxcywh(true_corners(sample))
            logits = self._logits(features[match], sample.gt_instances.labels, boxes, pairs)
            total = total + F.binary_cross_entropy_with_logits(
                logits, targets, counted, reduction="sum"
            )
            matched = (match != UNMATCHED).sum()
            count = count + matched * (matched - 1)
        return {"loss_relation": self.loss_weight * total / shared_count(count, total)}

    def candidates(self, output: Any) -> list[Candidates]:
        queries, vocabulary = output
        entities = torch.arange(queries.boxes.shape[1], device=queries.boxes.device)
        pairs, labels = torch.cartesian_prod(entities, entities), queries.probabilities.argmax(2)
        weights = queries.boxes.new_ones(len(pairs))
        if self.prior is None or vocabulary is None or queries.names is None:
            logits = self._all_logits(queries, labels, pairs)
        else:
            probabilities, familiar = self._prior(queries.names[labels], queries.boxes, vocabulary)
            probabilities = probabilities.flatten(1, 2)
            if self.adapts:
                learnt, known = self._learnt(queries, labels, pairs, vocabulary)
                probabilities = probabilities.lerp(
                    learnt, known * (1 - self.prior.share * familiar)
                )
            # What nothing speaks for has a logit of -inf, and is never shown.
            logits = probabilities.log() - (1 - probabilities).clamp(min=EPSILON).log()
        return [Candidates(pairs, each, weights) for each in logits]

    def _prior(self, names: Tensor, boxes: Tensor, vocabulary: Vocabulary) -> tuple[Tensor, Tensor]:
        """The prior's probabilities [B, N, N, P], and which predicates [P] it is familiar with."""
        assert self.prior is not None
        blend, sides, style = meanings(vocabulary.predicates, self.prior.learnt)
        arrays = upload(blend, boxes), upload(sides, boxes, torch.long), upload(style, boxes)
        return self.prior(names, boxes, *arrays), arrays[0].amax(1) > 0

    def _learnt(
        self, queries: Queries, labels: Tensor, pairs: Tensor, vocabulary: Vocabulary
    ) -> tuple[Tensor, Tensor]:
        """The learnt probabilities [B, K, P], and whether all three words are the model's own."""
        own = self.vocabulary or vocabulary
        labels = upload(own_rows(vocabulary.entities, own.entities), labels)[labels]
        columns = upload(own_rows(vocabulary.predicates, own.predicates, True), labels)
        logits = self._all_logits(queries, labels.clamp(min=0), pairs)[..., columns.clamp(min=0)]
        return logits.sigmoid(), (labels[:, pairs].amin(2, True) >= 0) & (columns >= 0)

    def _all_logits(self, queries: Queries, labels: Tensor, pairs: Tensor) -> Tensor:
        images = zip(queries.features, labels, queries.boxes, strict=True)
        return torch.stack([self._logits(*each, pairs) for each in images])

    def _logits(self, features: Tensor, labels: Tensor, boxes: Tensor, pairs: Tensor) -> Tensor:
        """[K, P] for `pairs` [K, 2] of one image's entities."""
        context, logits = self.layout(labels[pairs], boxes[pairs])
        subjects, objects = self.roles(features).chunk(2, 1)
        hidden = subjects[pairs[:, 0]] + objects[pairs[:, 1]] + self.context(context)
        return logits + self.classifier(hidden.relu())

    def _targets(self, matched: Tensor, sample: DetDataSample) -> tuple[Tensor, Tensor, Tensor]:
        """All pairs [K, 2] of true entities, their targets [K, P], and which of those count.

        Unwanted pairs are masked and not removed, which would make a GPU's host wait.
        """
        entities, relations = torch.arange(len(matched), device=matched.device), sample.gt_relations
        pairs = torch.cartesian_prod(entities, entities)
        rows = relations.pairs[:, 0] * len(matched) + relations.pairs[:, 1]
        # 1 where a relation is only ignored, and 2 where one counts.
        marks = rows.new_zeros(len(pairs) * self.num_predicates)
        entries = rows * self.num_predicates + relations.labels
        marks.scatter_reduce_(0, entries, 2 - relations.ignored.long(), "amax")
        marks = marks.view(len(pairs), self.num_predicates)
        wanted = matched[pairs].all(1) & (pairs[:, 0] != pairs[:, 1])
        return pairs, (marks == 2).float(), ((marks != 1) & wanted[:, None]).float()
