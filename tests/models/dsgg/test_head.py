import pytest
import torch
import torch.nn.functional as F

from mmsgg.models import Queries
from mmsgg.registry import MODELS
from tests.helpers.tiny import sample


def head(**options):
    torch.manual_seed(0)
    return MODELS.build(
        {
            "type": "DSGGHead",
            "embed_dims": 16,
            "num_classes": 3,
            "num_predicates": 4,
            "hidden_dims": 8,
            "assigner": {"type": "AnchoredAssigner"},
            "loss_relation": {"type": "DenseFocalLoss"},
            "relation_filter": {"type": "RelationFilter"},
            **options,
        }
    )


def queries(count=5):
    features = F.layer_norm(torch.randn(1, count, 16), [16])
    return Queries(features, torch.rand(1, count, 3), torch.rand(1, count, 4))


def plain_focal(scores, positives, ignored=()):
    target = torch.zeros_like(scores)
    counted = (1 - torch.eye(len(scores)))[..., None].expand_as(scores).clone()
    for entry in ignored:
        counted[entry] = 0
    for entry in positives:
        target[entry] = 1
    right = torch.where(target == 1, scores, 1 - scores)
    weight = torch.where(target == 1, 0.25, 0.75) * (1 - right) ** 2
    return (-right.log() * weight * counted).sum() / len(positives)


def test_the_split_first_layer_equals_one_over_concatenated_queries():
    module, given = head(), queries()
    pair = torch.cat([given.features[0, 1], given.features[0, 3]])
    weight = torch.cat([module.subject.weight, module.object.weight], dim=1)
    expected = module.classifier(F.linear(pair, weight, module.subject.bias).relu())
    torch.testing.assert_close(module(given, []).logits[0, 1, 3], expected)


@pytest.mark.parametrize("relation_filter", [{"type": "RelationFilter"}, None])
def test_scores_start_near_one_percent_and_have_a_direction(relation_filter):
    scores = head(relation_filter=relation_filter)(queries(20), []).scores[0]
    assert 0.007 < scores.mean() < 0.014
    assert not torch.allclose(scores, scores.transpose(0, 1))


def test_the_loss_is_focal_over_all_pairs_with_every_predicate_of_a_pair():
    module = head()
    output = module(queries(), [])
    # A pair with two predicates, a repeat, a self-relation, an unmatched end and a masked one.
    relations = [(0, 1, 0), (0, 1, 3), (0, 1, 3), (2, 2, 1), (0, 3, 2), (2, 0, 1)]
    truth = sample("a", 4, relations, ignored=[5])
    loss = module.loss(output, [torch.tensor([4, 2, 0, -1])], [truth])["loss_relation"]
    expected = plain_focal(output.scores[0], [(4, 2, 0), (4, 2, 3)], ignored=[(0, 4, 1)])
    torch.testing.assert_close(loss, expected)


@pytest.mark.parametrize("bias", [-200.0, 200.0])
def test_extreme_logits_give_a_finite_loss(bias):
    module = head(relation_filter=None)
    torch.nn.init.constant_(module.classifier.layers[-1].bias, bias)
    losses = module.loss(module(queries(), []), [torch.arange(2)], [sample("a", 2, [(0, 1, 0)])])
    losses["loss_relation"].backward()
    assert losses["loss_relation"].isfinite()
    assert all(weight.grad.isfinite().all() for weight in module.parameters())


def test_the_filter_loss_asks_whether_a_pair_has_any_relation():
    module = head(filter_loss_weight=2.0)
    output = module(queries(), [])
    truth = sample("a", 2, [(0, 1, 0), (0, 1, 2)])
    related = torch.zeros(1, 5, 5)
    related[0, 3, 1] = 1
    torch.testing.assert_close(
        module.loss(output, [torch.tensor([3, 1])], [truth])["loss_filter"],
        2 * F.binary_cross_entropy_with_logits(output.gate, related),
    )
