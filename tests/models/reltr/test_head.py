"""RelTR's head and its loss."""

import pytest
import torch
from torch import nn

from mmsgg.config.loading import load_config
from mmsgg.errors import InputError
from mmsgg.models.adapters.box_losses import BoxOutputs
from mmsgg.models.reltr.layers import AttentionBlock
from mmsgg.models.reltr.losses import Triplets
from mmsgg.models.structures import Queries
from mmsgg.registry import MODELS
from tests.helpers.reltr_egtr import noise, small_samples
from tests.helpers.tiny import batch, build, losses, narrow, sample


def predictions():
    """Two layers of 6 entities and 8 triplets, for `small_samples`. In the first image, every
    query's subject lies on a true entity."""
    entities = BoxOutputs(noise(1, 2, 2, 6, 4), noise(2, 2, 2, 6, 4).sigmoid())
    ends = BoxOutputs(noise(3, 2, 2, 16, 4), noise(4, 2, 2, 16, 4).sigmoid())
    ends.boxes[:, 0, :8] = torch.tensor([0.3, 0.3, 0.4, 0.4]) + noise(5, 2, 8, 4) / 50
    return entities, Triplets(ends, noise(6, 2, 2, 8, 5), None, None, num_entities=6)


def triplet_loss():
    return MODELS.build(load_config("reltr_r50_vg").model.relation_head.loss_triplets)


def test_the_losses_are_those_of_the_authors_code():
    cfg = load_config("reltr_r50_vg").model
    narrow(cfg)
    cfg.adapter.num_triplets = 8
    adapter = MODELS.build({**cfg.adapter, "detector": cfg.detector, "num_classes": 3})
    (entities, triplets), samples = predictions(), small_samples()
    queries = Queries(None, None, entities.boxes[-1], raw=type("Raw", (), {"matching": entities}))
    found = adapter.loss(queries, adapter.costs(queries, samples), [], samples)
    found |= triplet_loss()(triplets, samples)
    totals = (
        found["loss_cls"] + found["loss_end_cls"],
        found["loss_bbox"] + found["loss_iou"] + found["loss_end_box"],
        found["loss_predicate"],
    )
    assert totals == pytest.approx((2.215253, 15.042763, 3.234651), rel=1e-5)


def test_an_unmatched_subject_that_finds_a_true_entity_is_not_taught_no_object():
    (_, triplets), samples = predictions(), small_samples()
    logits = triplets.ends.logits
    logits[:, 0, :8, 0] = 5.0
    logits.requires_grad_()
    triplet_loss()(triplets, samples)["loss_end_cls"].backward()
    taught = logits.grad[:, 0].abs().sum(-1) > 0
    assert taught[:, :8].sum(1).tolist() == [len(samples[0].gt_relations)] * 2
    assert taught[:, 8:].all()


def test_a_masked_relation_teaches_its_boxes_but_no_predicate():
    (_, triplets), samples = predictions(), small_samples()
    before = triplet_loss()(triplets, samples)
    samples[0].gt_relations.ignored[0] = True
    triplets.predicates.requires_grad_()
    after = triplet_loss()(triplets, samples)
    after["loss_predicate"].backward()
    assert (triplets.predicates.grad.abs().sum(-1) == 0).sum((1, 2)).tolist() == [1, 1]
    assert after["loss_end_box"] == before["loss_end_box"]


@pytest.mark.parametrize(("entities", "relations"), [(0, 0), (3, 0), (20, 40)])
def test_it_trains_with_no_labels_and_with_more_than_it_has_queries(entities, relations):
    model = build(load_config("reltr_tiny_shapes").model)
    rows = [(i % 20, (i + 1) % 20, i % 9) for i in range(relations)]
    total = sum(losses(model, batch(sample("a", entities, rows))).values())
    total.backward()
    assert total.isfinite()
    assert all(weight.grad is not None for weight in model.relation_head.parameters())


def test_the_maps_are_the_weights_that_the_attention_uses():
    torch.manual_seed(0)
    block, query, key = AttentionBlock(16, 4, 0.0), torch.randn(2, 3, 16), torch.randn(2, 5, 16)
    nn.init.normal_(block.attn.in_proj_bias)
    padding = torch.arange(5) >= torch.tensor([[5], [3]])
    _, expected = block.attn(*(each.transpose(0, 1) for each in (query, key, key)), padding)
    torch.testing.assert_close(block.weights(query, key, padding), expected)


@pytest.mark.parametrize("count", [1, 2])
def test_a_query_proposes_its_best_predicates_for_its_own_two_ends(count):
    cfg = load_config("reltr_tiny_shapes").model.relation_head
    sizes = {"embed_dims": 64, "num_classes": 3, "num_predicates": 4, "num_queries": 8}
    head = MODELS.build({**cfg, **sizes, "predicates_per_query": count})
    _, triplets = predictions()
    _, candidates = head.candidates(triplets)
    expected = triplets.predicates[-1, 1, :, :4].softmax(-1)
    expected *= expected >= expected.topk(count).values[:, -1:]
    torch.testing.assert_close(candidates.logits.sigmoid(), expected)
    assert candidates.pairs.tolist() == [[query, query + 8] for query in range(8)]


def test_a_detector_of_another_depth_is_refused():
    cfg = load_config("reltr_tiny_shapes", {"model.relation_head.num_layers": 3})
    with pytest.raises(InputError, match="num_layers=3, and needs a box detector with as many"):
        losses(build(cfg.model), batch(sample("a", 2)))
