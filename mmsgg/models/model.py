"""The scene graph model: a detector, its adapter, a relation head and the decoder."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import Any, Self

import torch
from mmdet.structures import DetDataSample, SampleList
from mmengine.config import ConfigDict
from mmengine.model import BaseModel
from mmengine.registry import DefaultScope
from mmengine.structures import InstanceData
from torch import Tensor

from mmsgg.errors import InputError
from mmsgg.graph import Vocabulary
from mmsgg.models.accelerate.fused import fuse
from mmsgg.models.adapters.boxes import BoxAdapter
from mmsgg.models.finite import check_losses
from mmsgg.models.given_boxes import GivenQueries, given_queries
from mmsgg.models.hypotheses import real_pairs
from mmsgg.models.structures import Candidates, Queries
from mmsgg.registry import MODELS, TASK_UTILS


@MODELS.register_module()
class SceneGraphModel(BaseModel):
    """An MMDetection query detector with a relation head.

    Args:
        num_classes, num_predicates: sizes of the vocabulary, which training takes from the data.
        task: "sgdet" predicts everything; "sgcls" is given the true boxes, and "predcls" their
            labels too.
        frozen: names of sub-modules that neither learn nor leave evaluation mode.
        pretrained: a weight source that `init_weights` applies last.
        retraining: a long-tail recipe, which freezes all but what it retrains.
        hypotheses: chooses the entities that prediction relates. By default each query is one,
            with its best label.
    """

    predicate_counts: Tensor

    def __init__(
        self,
        detector: dict,
        adapter: dict,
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
    ) -> None:
        # mmdet builds nested parts from the default scope, and writes into their configs.
        with DefaultScope.overwrite_default_scope("mmsgg"):
            super().__init__(data_preprocessor)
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
        if hypotheses and not isinstance(self.adapter, BoxAdapter):
            raise InputError("model.hypotheses needs a box detector; a mask has one label")
        if task not in self.relation_head.tasks:
            raise InputError(
                f"model.task is {task!r}, but {type(self.relation_head).__name__} supports only "
                + ", ".join(self.relation_head.tasks)
            )
        self.task = task
        self.num_classes, self.num_predicates = num_classes, num_predicates
        self.vocabulary: Vocabulary | None = None
        self.register_buffer("predicate_counts", torch.ones(num_predicates), persistent=False)
        self.frozen = frozen
        for name in frozen:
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
        self.predicate_counts.copy_(torch.as_tensor(predicate_counts))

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
        with torch.autocast(inputs.device.type, enabled=False):
            costs = self.adapter.costs(queries, samples)
            matches = self.relation_head.assign(output, [cost[-1] for cost in costs], samples)
            losses = self.adapter.loss(queries, costs, matches, samples)
            losses |= self.relation_head.loss(output, matches, samples)
        check_losses(losses, samples, queries, output)
        return losses

    @torch.no_grad()
    def predict(self, inputs: Tensor, samples: SampleList) -> SampleList:
        """Sets `pred_instances` and `pred_relations` on each sample, in the original pixels."""
        for proposal in self.propose(inputs, samples):
            with torch.autocast(inputs.device.type, enabled=False):
                self.decode(*proposal)
        return samples

    def propose(
        self, inputs: Tensor, samples: SampleList
    ) -> Iterator[tuple[Queries, int, Candidates, DetDataSample]]:
        """Runs the network, and gives the arguments of `decode` for each image.

        Only pictures of one size run together. Padding leaks into convolutions, and would make a
        graph depend on the rest of its batch.
        """
        by_shape = defaultdict(list)
        for index, sample in enumerate(samples):
            shape = tuple(sample.get("pad_shape", inputs.shape[-2:]))
            sample.set_metainfo({"batch_input_shape": shape})
            by_shape[shape].append(index)
        for (height, width), indices in by_shape.items():
            group = [samples[index] for index in indices]
            pictures = inputs[indices, :, :height, :width]
            if self.task == "sgdet":
                queries, proposed = self.find(pictures, group)
                for index, candidates in enumerate(proposed):
                    yield queries, index, candidates, group[index]
            else:
                yield from self._propose_given(pictures, group)

    def find(self, inputs: Tensor, samples: SampleList) -> tuple[Queries, list[Candidates]]:
        """The entities of pictures of one size, and each picture's candidates among them."""
        queries = self.adapter.queries(inputs, samples)
        return self._relate(self.hypotheses(queries) if self.hypotheses else queries, samples)

    def _propose_given(
        self, inputs: Tensor, samples: SampleList
    ) -> Iterator[tuple[Queries, int, Candidates, DetDataSample]]:
        queries = self.adapter.queries(inputs, samples)
        for index, sample in enumerate(samples):
            with torch.autocast(inputs.device.type, enabled=False):
                given = given_queries(self.adapter, queries, index, sample, self.task == "predcls")
            _, (candidates,) = self._relate(given, [sample])
            yield given, 0, candidates, sample

    def _relate(self, queries: Queries, samples: SampleList) -> tuple[Queries, list[Candidates]]:
        output = self.relation_head(queries, samples)
        with torch.autocast(queries.boxes.device.type, enabled=False):
            proposed = self.relation_head.candidates(output)
            queries = self.relation_head.entities(queries, output)
        if queries.sources is not None:
            for index, candidates in enumerate(proposed):
                candidates.pairs = real_pairs(queries, index, candidates.pairs)
        return queries, proposed

    def decode(
        self, queries: Queries, index: int, candidates: Candidates, sample: DetDataSample
    ) -> None:
        """Sets the graph of image `index` of `queries` on its sample."""
        scores, labels = queries.probabilities[index].max(1)
        entities = InstanceData(labels=labels, scores=scores, features=queries.features[index])
        entities.extents = queries.boxes[index]
        entities.queries = torch.arange(len(scores), device=scores.device)
        if isinstance(queries, GivenQueries):
            entities.bboxes = queries.original_boxes
            overlaps = scores.new_zeros(len(entities), len(entities))
        else:
            overlaps = self.adapter.overlaps(queries, index)
        relations = self.decoder(candidates, entities, overlaps, self.predicate_counts)
        if isinstance(queries, GivenQueries):
            sample.pred_instances, sample.pred_relations = entities, relations
        else:
            self.adapter.locate(queries, index, entities, relations, sample)
