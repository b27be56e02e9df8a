import pytest
import torch
import torch.nn.functional as F

from mmsgg.config.loading import load_config
from mmsgg.errors import InputError
from mmsgg.models import Queries
from mmsgg.models.hypotheses import TopLabels
from mmsgg.models.layout.head import LayoutHead
from tests.helpers.owl import owl_config
from tests.helpers.tiny import batch, build, sample

# isort: split
from mmdet.structures.bbox import bbox_xyxy_to_cxcywh


def test_the_loss_is_that_of_a_loop_over_the_candidates_between_matched_entities():
    torch.manual_seed(0)
    head = LayoutHead(8, 3, 4).eval()
    torch.nn.init.normal_(head.classifier.weight)
    truth = sample("a", 4, [(0, 1, 2), (0, 1, 3), (2, 0, 1), (3, 0, 0), (1, 1, 0)], ignored=[2])
    match, given = torch.tensor([2, 0, 1, -1]), truth.gt_instances[torch.tensor([1, 2, 0])]
    boxes = bbox_xyxy_to_cxcywh(given.bboxes / 64)
    queries = Queries(torch.randn(1, 3, 8), F.one_hot(given.labels, 3)[None], boxes[None])
    logits = head.candidates(output := head(queries, []))[0].logits.view(3, 3, 4)
    expected = sum(
        F.softplus(logits[match[s], match[o], p] * (-1 if (s, o) == (0, 1) and p > 1 else 1))
        for s in range(3)
        for o in range(3)
        for p in range(4)
        if s != o and (s, o, p) != (2, 0, 1)
    )
    torch.testing.assert_close(head.loss(output, [match], [truth])["loss_relation"], expected / 6)


def test_given_labels_and_boxes_reach_the_head():
    model = build({**owl_config().model, "task": "predcls"}).eval()
    data = batch(truth := sample("a", 3, shape=(96, 96)))
    relations = model.test_step(data)[0].pred_relations
    given = truth.gt_instances[relations.pairs[0]]
    _, logits = model.relation_head.layout(
        given.labels[None], bbox_xyxy_to_cxcywh(given.bboxes / 96)[None]
    )
    torch.testing.assert_close(relations.scores[0], logits.max().sigmoid())


def test_top_labels_keeps_a_second_label_and_drops_a_duplicate_box():
    boxes = torch.tensor([[0.3, 0.3, 0.2, 0.2], [0.31, 0.3, 0.2, 0.2], [0.8, 0.8, 0.1, 0.1]])
    probabilities = torch.tensor([[0.9, 0.5], [0.8, 0.1], [0.01, 0.2]])
    queries = Queries(torch.eye(3)[None], probabilities[None], boxes[None])
    kept = TopLabels(count=3)(queries)
    assert kept.sources.tolist() == [[0, 0, 2]] == kept.features.argmax(2).tolist()
    assert torch.equal(kept.probabilities[0], torch.tensor([[0.9, 0], [0, 0.5], [0, 0.2]]))
    assert torch.equal(kept.boxes[0], boxes[[0, 0, 2]])


def test_two_labels_of_one_query_are_never_related():
    model = build(owl_config().model).eval()
    data = model.data_preprocessor(batch(sample("a", 0, shape=(96, 96))))
    queries, (candidates,), _ = model.relate(model.detect(*data.values()), data["data_samples"])
    pairs = candidates.pairs[candidates.pairs[:, 0] != candidates.pairs[:, 1]]
    sources = queries.sources[0]
    assert len(sources.unique()) < 12
    assert pairs.tolist() == (sources[:, None] != sources).nonzero().tolist()


def test_masks_take_no_hypotheses():
    cfg = load_config("dsgg_tiny_shapes-panoptic").model
    with pytest.raises(InputError, match="needs a box detector"):
        build({**cfg, "hypotheses": {"type": "TopLabels"}})
