"""EGTR's adapter, head and loss."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from mmsgg.config.loading import load_config
from mmsgg.errors import InputError
from mmsgg.models.adapters.box_losses import BoxOutputs, box_cost
from mmsgg.models.assigners import solve_all
from mmsgg.models.egtr.losses import PairLogits, SmoothedRelationLoss
from mmsgg.models.structures import TrainingStart
from mmsgg.registry import TASK_UTILS
from tests.helpers.reltr_egtr import noise, small_samples
from tests.helpers.tiny import batch, build, losses, sample


def tiny(**head):
    cfg = load_config("egtr_tiny_shapes").model
    cfg.relation_head.update(head)
    return build(cfg)


def predictions():
    """The logits of 6 queries for `small_samples`, and the matching."""
    entities = BoxOutputs(noise(1, 1, 2, 6, 3), noise(2, 1, 2, 6, 4).sigmoid())
    assigner = load_config("egtr_r50_vg").model.detector.train_cfg.assigner
    terms = TASK_UTILS.build(assigner).match_costs
    costs = [box_cost(terms, entities, *each)[0] for each in enumerate(small_samples())]
    return PairLogits(noise(3, 2, 6, 6, 4), noise(4, 2, 6, 6), costs), solve_all(costs)


@pytest.mark.parametrize(("ratio", "relation"), [(2, 26.85962), (80, 13.80964)])
def test_the_losses_are_those_of_the_authors_code(ratio, relation):
    loss = SmoothedRelationLoss(negatives=ratio, unmatched_negatives=ratio)
    found = loss(*predictions(), small_samples())
    assert found["loss_relation"] == pytest.approx(relation, rel=1e-5)
    assert found["loss_connectivity"] == pytest.approx(25.09921, rel=1e-5)


@pytest.mark.parametrize("hardest", [True, False])
def test_each_true_entry_brings_its_share_of_both_kinds_of_negative(hardest):
    (output, matches), samples = predictions(), small_samples()
    output.predicates.requires_grad_()
    loss = SmoothedRelationLoss(negatives=2, unmatched_negatives=3, hardest_unmatched=hardest)
    loss(output, matches, samples)["loss_relation"].backward()
    taught = output.predicates.grad[0] != 0
    # The first image lists four relations, and one of them twice.
    assert taught[matches[0]][:, matches[0]].sum() == 3 + 3 * 2
    assert taught.sum() == 3 + 3 * 2 + 3 * 3


def test_a_masked_relation_is_neither_true_nor_false():
    (output, matches), samples = predictions(), small_samples()
    truth = samples[0].gt_relations
    truth.ignored[0] = True
    output.predicates.requires_grad_()
    SmoothedRelationLoss()(output, matches, samples)["loss_relation"].backward()
    untaught = (output.predicates.grad[0] == 0).nonzero().tolist()
    assert untaught == [[*matches[0][truth.pairs[0]].tolist(), truth.labels[0]]]


@pytest.mark.parametrize(("entities", "relations"), [(0, 0), (3, 0), (20, 40)])
def test_it_trains_with_no_labels_and_with_more_than_it_has_queries(entities, relations):
    model = tiny()
    rows = [(i % 20, (i + 1) % 20, i % 9) for i in range(relations)]
    total = sum(losses(model, batch(sample("a", entities, rows))).values())
    total.backward()
    assert total.isfinite()
    assert all(weight.grad is not None for weight in model.relation_head.parameters())


def test_the_head_equals_its_definition_on_the_inputs_of_the_self_attention():
    model, sources = tiny().eval(), []
    head = model.relation_head
    head.frequency_bias.normal_()

    def record(attention, _, inputs):
        weights, biases = attention.in_proj_weight.chunk(3), attention.in_proj_bias.chunk(3)
        names = "query", "key"
        sources.append(
            [F.linear(inputs[n][:, 0], weights[i], biases[i]) for i, n in enumerate(names)]
        )

    for layer in model.detector.decoder.layers:
        layer.self_attn.attn.register_forward_pre_hook(record, with_kwargs=True)
    queries, output = model(**model.data_preprocessor(batch(sample("a", 2))))
    sources.append([queries.features[0]] * 2)
    summed = 0
    for (subjects, objects), left, right in zip(sources, head.subjects, head.objects, strict=True):
        pairs = torch.cat(torch.broadcast_tensors(left(subjects)[:, None], right(objects)), -1)
        summed = summed + head.gate(pairs).sigmoid() * pairs
    first, second, last = head.classifier.layers
    labels = queries.probabilities[0].argmax(1)
    expected = last(second(first(summed).relu()).relu()) + head.frequency_bias[labels][:, labels]
    torch.testing.assert_close(output.predicates[0], expected)


def test_the_frequency_bias_is_the_log_count_of_each_training_triplet():
    head = tiny(use_frequency_bias=True).relation_head
    triplets = np.array([[1, 2, 3]] * 3 + [[1, 2, 4]])
    dataset = SimpleNamespace(annotations=SimpleNamespace(triplets=lambda: triplets))
    head.prepare(dataset, TrainingStart())
    assert head.frequency_bias[1, 2, 2:5].tolist() == pytest.approx(
        [math.log(1e-12 / 4), math.log(3), 0]
    )
    assert not head.frequency_bias[2, 1].any()


def test_another_adapter_is_refused():
    cfg = load_config("egtr_tiny_shapes", {"model.adapter.type": "DeformableDETRAdapter"})
    with pytest.raises(InputError, match="needs EGTRAdapter"):
        losses(build(cfg.model), batch(sample("a", 2)))
