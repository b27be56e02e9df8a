"""The scene graph model: a detector, its adapter, a relation head and the decoder."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import Any, Self

import torch
import torch.nn.functional as F
from mmdet.structures import DetDataSample, SampleList
from mmdet.structures.bbox import bbox_xyxy_to_cxcywh
from mmengine.config import ConfigDict
from mmengine.model import BaseModel
from mmengine.registry import DefaultScope
from torch import Tensor

from mmsgg.errors import InputError
from mmsgg.graph import Vocabulary
from mmsgg.inference.backends import Capabilities, Proposals, Request
from mmsgg.inference.decoder import GraphDecoder
from mmsgg.inference.postprocessing import Postprocessor
from mmsgg.models.accelerate.fused import fuse
from mmsgg.models.adapters.base import check_adapter, true_corners
from mmsgg.models.assigners import UNMATCHED, solve_all
from mmsgg.models.boundary import Tensors, image_tensors, set_predictions, to_proposals
from mmsgg.models.finite import check_losses, naming_costs
from mmsgg.models.hypotheses import real_pairs
from mmsgg.models.structures import Candidates, Queries
from mmsgg.models.transfers import to_host
from mmsgg.registry import MODELS, TASK_UTILS

TASK_UTILS.register_module(module=GraphDecoder)


@MODELS.register_module()
class SceneGraphModel(BaseModel):
    """An MMDetection query detector with a relation head.

    Args:
        num_classes, num_predicates: sizes of the vocabulary, which training takes from the data.
        task: "sgdet" predicts everything; "sgcls" is given the true boxes, and "predcls" their
            labels too.
        frozen: names of sub-modules that neither learn nor leave evaluation mode.
        fixed: names of sub-modules that do not learn, but keep their dropout in training.
        pretrained: a weight source that `init_weights` applies last.
        retraining: a long-tail recipe, which freezes all but what it retrains.
        hypotheses: chooses the entities that prediction relates. By default each query is one,
            with its best label.
    """

    def __init__(
        self,
        *,
        detector: dict,
        adapter: dict | None = None,
        relation_head: dict,
        decoder: dict,
        num_classes: int,
        num_predicates: int,
        task: str = "sgdet",
        frozen: Sequence[str] = (),
        pretrained: dict | None = None,
        data_preprocessor: dict | None = None,
        retraining: dict | None = None,
        hypotheses: dict | None = None,
        fixed: Sequence[str] = (),
    ) -> None:
        # mmdet builds nested parts from the default scope, and writes into their configs.
        with DefaultScope.overwrite_default_scope("mmsgg"):
            super().__init__(data_preprocessor)
            if "non_blocking" not in (data_preprocessor or {}):  # Safe on CUDA; see `upload`.
                self.data_preprocessor._non_blocking = torch.cuda.is_available()
            check_adapter(adapter, detector)
            parts = {"detector": ConfigDict(**deepcopy(detector)), "num_classes": num_classes}
            self.adapter = MODELS.build(adapter, default_args=parts)
            self.detector = fuse(self.adapter.detector)
            sizes = {
                "embed_dims": self.adapter.embed_dims,
                "num_classes": num_classes,
                "num_predicates": num_predicates,
            }
            self.relation_head = fuse(MODELS.build(deepcopy(relation_head), default_args=sizes))
            self.decoder = TASK_UTILS.build(decoder)
            self.pretrained = pretrained and TASK_UTILS.build(pretrained)
            self.hypotheses = hypotheses and TASK_UTILS.build(hypotheses)
        if hypotheses and self.adapter.gives_masks:
            raise InputError("model.hypotheses needs a box detector; a mask has one label")
        self.tasks = ("sgdet",) if self.adapter.gives_masks else self.relation_head.tasks
        if task not in self.tasks:
            limit = type(self.adapter if self.adapter.gives_masks else self.relation_head).__name__
            raise InputError(
                f"model.task is {task!r}, but {limit} supports only {', '.join(self.tasks)}"
            )
        self.task = task
        self.num_classes, self.num_predicates = num_classes, num_predicates
        self.vocabulary: Vocabulary | None = None
        self.predicate_counts = torch.ones(num_predicates)  # Not a buffer: it stays on the host.
        self.frozen = frozen
        for name in (*frozen, *fixed):
            self.get_submodule(name).requires_grad_(False)
        self.retraining = retraining and MODELS.build(retraining, default_args={"model": self})
        self.train()

    def set_vocabulary(self, vocabulary: Vocabulary, predicate_counts: Sequence[int]) -> None:
        """Names the outputs, and gives logit adjustment each predicate's training count."""
        sizes = len(vocabulary.entities), len(vocabulary.predicates)
        if sizes != (self.num_classes, self.num_predicates):
            raise InputError(
                f"the model was built for {self.num_classes} classes and {self.num_predicates} "
                f"predicates, but the vocabulary has {sizes[0]} and {sizes[1]}"
            )
        self.vocabulary = vocabulary
        self.adapter.set_vocabulary(vocabulary)
        self.relation_head.set_vocabulary(vocabulary)
        self.predicate_counts.copy_(torch.as_tensor(predicate_counts))

    @property
    def capabilities(self) -> Capabilities:
        adapter, head = self.adapter, self.relation_head
        return Capabilities(
            given_boxes=adapter.num_queries if "sgcls" in self.tasks else 0,
            open_vocabulary=adapter.open_vocabulary and head.open_vocabulary,
            masks=adapter.gives_masks,
            attention=head.gives_attention,
        )

    def postprocessor(self) -> Postprocessor:
        """What turns the arrays of `propose` into graphs."""
        return Postprocessor(self.decoder, self.predicate_counts.numpy(), self.adapter.panoptic)

    def init_weights(self) -> None:
        super().init_weights()
        if self.pretrained:
            self.pretrained.load_into(self)
        if self.retraining:
            self.retraining.start(self)
        else:
            self.relation_head.start_from(self.adapter.output_layers())

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for name in ("detector", "relation_head") if self.retraining else self.frozen:
            self.get_submodule(name).eval()
        return self

    def forward(self, inputs: Tensor, data_samples: SampleList, mode: str = "tensor") -> Any:
        """Runs a padded batch [B, 3, H, W] in one of MMEngine's modes."""
        modes = {"loss": self.loss, "predict": self.predict, "tensor": self.run_network}
        return modes[mode](inputs, data_samples)

    def run_network(self, inputs: Tensor, samples: SampleList) -> tuple[Queries, Any]:
        """The entity queries and the head's output."""
        queries = self.adapter.queries(inputs, samples)
        return queries, self.relation_head(queries, samples)

    def loss(self, inputs: Tensor, samples: SampleList) -> dict[str, Tensor]:
        """Matches once, and computes the entity and the relation losses under that matching."""
        queries, output = self.run_network(inputs, samples)
        with torch.autocast(inputs.device.type, enabled=False), naming_costs():
            costs = self.adapter.costs(queries, samples)
            matches = self.relation_head.assign(output, [cost[-1] for cost in costs], samples)
            losses = self.adapter.loss(queries, costs, matches, samples)
            losses |= self.relation_head.loss(output, matches, samples)
        check_losses(losses, samples, queries, output)
        return losses

    def parse_losses(self, losses: dict[str, Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        """As MMEngine's, with the terms on the CPU, since its logging reads them one by one."""
        total, terms = super().parse_losses(losses)
        return total, dict(zip(terms, to_host(list(terms.values())), strict=True))

    def predict(self, inputs: Tensor, samples: SampleList) -> SampleList:
        """Sets `pred_instances` and `pred_relations` on each sample, in the original pixels."""
        for sample, proposals in zip(
            samples, self.propose(inputs, samples, self.task), strict=True
        ):
            sample.set_metainfo({"task": self.task})
            set_predictions(sample, self.postprocessor()(proposals))
        return samples

    @torch.no_grad()
    def propose(
        self,
        inputs: Tensor,
        samples: SampleList,
        task: str = "sgdet",
        request: Request = Request(),  # noqa: B008
    ) -> list[Proposals]:
        """Runs the network on a padded batch [B, 3, H, W], and returns each image's arrays.

        Only images of one size run together. Padding leaks into convolutions, and would make a
        graph depend on the rest of its batch.
        """
        tensors = dict[int, Tensors]()
        if task == "sgdet":
            for indices, images, group in _groups_of_one_size(inputs, samples):
                found = self._tensors(self.detect(images, group), group, request)
                tensors.update(zip(indices, found, strict=True))
        else:
            for index, given in self._given(inputs, samples, task == "predcls"):
                (tensors[index],) = self._tensors(given, [samples[index]], request)
        return to_proposals([tensors[index] for index in range(len(samples))], samples)

    def detect(self, inputs: Tensor, samples: SampleList) -> Queries:
        """The entities that the head relates."""
        queries = self.adapter.queries(inputs, samples)
        return self.hypotheses(queries) if self.hypotheses else queries

    def relate(
        self, queries: Queries, samples: SampleList, **options: bool
    ) -> tuple[Queries, list[Candidates], Any]:
        """The final entities, each image's candidates among them, and the head's own output."""
        output = self.relation_head(queries, samples, **options)
        with torch.autocast(queries.boxes.device.type, enabled=False):
            proposed = self.relation_head.candidates(output)
            queries = self.relation_head.entities(queries, output)
        if queries.sources is not None:
            for index, candidates in enumerate(proposed):
                candidates.pairs = real_pairs(queries, index, candidates.pairs)
        return queries, proposed, output

    def _tensors(self, found: Queries, samples: SampleList, request: Request) -> Iterator[Tensors]:
        options = {"attention": True} if request.attention else {}
        queries, proposed, output = self.relate(found, samples, **options)
        queries.given_boxes = found.given_boxes
        for index, (candidates, sample) in enumerate(zip(proposed, samples, strict=True)):
            tensors = image_tensors(queries, index, candidates, self.postprocessor(), request)
            if request.attention:
                tensors["attention"] = self.relation_head.attention_maps(output, index, sample)
            yield tensors

    def _given(
        self, inputs: Tensor, samples: SampleList, named: bool
    ) -> Iterator[tuple[int, Queries]]:
        """PredCls and SGCls for a detector that cannot take boxes as input: each image's index,
        and the queries that match its given entities."""
        places, costs = [], []
        for indices, images, group in _groups_of_one_size(inputs, samples):
            queries = self.adapter.queries(images, group)
            places += [(index, queries, row) for row, index in enumerate(indices)]
            with torch.autocast(inputs.device.type, enabled=False):
                costs += [self.adapter.given_cost(queries, *s, named) for s in enumerate(group)]
        for (index, queries, row), match in zip(places, solve_all(costs), strict=True):
            yield index, _as_given(queries, row, match, samples[index], named)


def _groups_of_one_size(
    inputs: Tensor, samples: SampleList
) -> Iterator[tuple[list[int], Tensor, SampleList]]:
    """The indices, the pixels without the batch's padding, and the samples of each group."""
    by_shape = defaultdict(list)
    for index, sample in enumerate(samples):
        shape = tuple(sample.get("pad_shape", inputs.shape[-2:]))
        sample.set_metainfo({"batch_input_shape": shape})
        by_shape[shape].append(index)
    for (height, width), indices in by_shape.items():
        images = torch.stack([inputs[index, :, :height, :width] for index in indices])
        yield indices, images, [samples[index] for index in indices]


def _as_given(
    queries: Queries, row: int, match: Tensor, sample: DetDataSample, named: bool
) -> Queries:
    """The queries `match` [M] of image `row` keep their features, but take the sample's boxes and,
    if `named`, its labels. Entities beyond the number of queries are left out."""
    given, boxes = sample.gt_instances, bbox_xyxy_to_cxcywh(true_corners(sample))
    if len(match) > queries.boxes.shape[1]:
        found = match != UNMATCHED
        match, given, boxes = match[found], given[found], boxes[found]
    probabilities = queries.probabilities[row, match]
    if named:
        probabilities = F.one_hot(given.labels, probabilities.shape[1]).float()
    x, y = sample.scale_factor
    pixels = torch.stack([given.bboxes[:, 0::2] / x, given.bboxes[:, 1::2] / y], 2).flatten(1)
    features = queries.features[row, match]
    batch = features[None], probabilities[None], boxes[None]
    return Queries(*batch, given_boxes=pixels[None], names=queries.names)
