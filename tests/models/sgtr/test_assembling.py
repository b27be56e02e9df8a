"""Assembling, matching and RoI attention against plain loops."""

import math
from itertools import permutations, product

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torchvision.ops import box_convert, roi_align

from mmsgg.config.loading import load_config
from mmsgg.errors import InputError, NonFiniteError
from mmsgg.models import ImageFeatures, Queries
from mmsgg.models.assigners import UNMATCHED
from mmsgg.models.sgtr.assigner import Proposals, TripletAssigner
from mmsgg.models.sgtr.lookups import RoILookup, Scene
from mmsgg.models.sgtr.losses import PredicateCrossEntropy, PredicateFocalLoss, TripletEndLoss
from mmsgg.models.sgtr.official import OfficialTripletAssigner
from mmsgg.models.sgtr.structures import MatchedNodes, PredicateNodes, TrueTriplets
from mmsgg.models.sgtr.temperature import CosineSoftmax
from mmsgg.registry import MODELS
from tests.helpers.tiny import sample

L, B, Q, N, C, P, D = 2, 2, 4, 5, 3, 4, 8
COSTS = {"Predicate": 1, "Centre": 0.6, "EndClass": 0.5, "EndL1": 0.7, "EndGIoU": 1.2, "Link": 0.3}
seeded = settings(derandomize=True, deadline=None, max_examples=4)
seeds = st.integers(0, 10_000)


def boxes(*shape):
    return torch.cat([0.3 + 0.4 * torch.rand(*shape, 2), 0.1 + 0.4 * torch.rand(*shape, 2)], -1)


def scene(seed):
    torch.manual_seed(seed)
    nodes = PredicateNodes(
        logits=torch.randn(L, B, Q, P),
        centres=torch.rand(L, B, 2, Q, 2),
        class_logits=torch.randn(L, B, 2, Q, C + 1),
        boxes=boxes(L, B, 2, Q),
        features=torch.randn(L, B, 2, Q, D),
        pixels=torch.tensor([[64.0, 48.0], [30.0, 90.0]]),
    )
    return nodes, Queries(torch.randn(B, N, D), torch.rand(B, N, C), boxes(B, N))


def neck(name, **options):
    return MODELS.build({"type": f"{name}Assembler", "embed_dims": D, "num_classes": C, **options})


def truth_of(*relations):
    samples = [sample(f"image {i}", 3, each) for i, each in enumerate(relations)]
    return TrueTriplets.of(samples, [torch.tensor([2, 0, 4])] * B), samples


def plain_giou(first, second):
    (a, b, c, d), (e, f, g, h) = (
        box_convert(x, "cxcywh", "xyxy").tolist() for x in (first, second)
    )
    shared = max(min(c, g) - max(a, e), 0) * max(min(d, h) - max(b, f), 0)
    union = (c - a) * (d - b) + (g - e) * (h - f) - shared
    hull = (max(c, g) - min(a, e)) * (max(d, h) - min(b, f))
    return shared / union - (hull - union) / hull


@torch.no_grad()
def plain_factors(module, nodes, entities, at):
    """[F, N] the factors of the link scores of the indicator at (layer, image, role, node)."""
    _, image, role, _ = at
    name, rows = type(module).__name__, []
    for features, classes, box in zip(
        entities.features[image], entities.probabilities[image], entities.boxes[image], strict=True
    ):
        own = nodes.class_logits[at].softmax(0)[:-1]
        dx, dy = ((nodes.centres[at] - box[:2]).abs() * nodes.pixels[image]).tolist()
        if name == "RuleAssembler":
            semantic = (F.cosine_similarity(own, classes, 0) * classes.max()) ** 0.6
            rows.append([semantic * max(plain_giou(nodes.boxes[at], box), 1e-6) / (1 + dx + dy)])
        elif name == "CentreAssembler":
            rows.append([classes.max() / ((1 + dx) * (1 + dy))])
        elif name == "FeatureAssembler":
            rows.append([F.cosine_similarity(module.pointer(nodes.features[at]), features, 0)])
        else:
            pairs = (module.classes, own, classes), (module.boxes, nodes.boxes[at], box)
            rows.append([F.cosine_similarity(embed(x), embed(y), 0) for embed, x, y in pairs])
    factors = torch.tensor(rows).T
    if hasattr(module, "softmax"):
        return (factors / module.softmax.temperature()[role]).softmax(1)
    return factors


@pytest.mark.parametrize("name", ["Rule", "Centre", "Feature", "Unified"])
@seeded
@given(seeds)
def test_assembling_equals_a_loop(name, seed):
    nodes, entities = scene(seed)
    module = neck(name)
    if name == "Unified":
        module.softmax.change.data = torch.tensor([-0.02, -0.03])
    assembled = module.assemble(nodes, entities, 3)
    for at in product(range(L), range(B), range(2), range(Q)):
        links = plain_factors(module, nodes, entities, at).prod(0)
        best = sorted(range(N), key=lambda entity: -links[entity])[:3]
        assert assembled.picks[at].tolist() == best
        torch.testing.assert_close(assembled.links[at], links[best].log(), atol=1e-3, rtol=1e-4)


def plain_cost(proposals, truth, layer, triplet, node):
    image, assembled, costs = truth.images[triplet], proposals.assembled, []
    true_boxes = truth.boxes[triplet]
    for k in range(assembled.picks.shape[-1]):
        picks = assembled.picks[layer, image, :, node, k]
        ends = assembled.boxes[layer, image, picks]
        terms = {
            "Predicate": 32
            ** -proposals.probabilities[layer, image, node, truth.predicates[triplet]],
            "Centre": (proposals.centres[layer, image, :, node] - true_boxes[:, :2]).abs().sum(),
            "EndClass": 32 ** -assembled.classes[layer, image, picks, truth.labels[triplet]].sum(),
            "EndL1": (ends - true_boxes).abs().sum() / 2,
            "EndGIoU": 32 ** -sum(max(plain_giou(ends[i], true_boxes[i]), 0) for i in (0, 1)),
            "Link": 1 - assembled.links[layer, image, :, node, k].exp().mean(),
        }
        costs.append(float(sum(COSTS[name] * value for name, value in terms.items())))
    return min(costs)


def assigner():
    return TripletAssigner([{"type": f"{name}Cost", "weight": w} for name, w in COSTS.items()])


def proposals_of(seed, name="Unified"):
    nodes, entities = scene(seed)
    return Proposals(
        nodes.logits, nodes.logits.sigmoid(), nodes.centres, neck(name).assemble(nodes, entities, 3)
    )


@pytest.mark.parametrize("name", ["Unified", "No"])
@seeded
@given(seeds)
def test_matching_equals_an_exhaustive_search(name, seed):
    proposals = proposals_of(seed, name)
    truth, samples = truth_of([(0, 1, 2), (1, 2, 0), (0, 1, 3)], [(2, 0, 1), (1, 1, 1)])
    matcher = assigner()
    match = matcher.assign(proposals, truth, samples)
    costs = sum(term(proposals, truth) for term in matcher.match_costs).amin(-1)
    for layer, triplets in product(range(L), ([0, 1, 2], [3])):
        plain = [[plain_cost(proposals, truth, layer, t, q) for q in range(Q)] for t in triplets]
        torch.testing.assert_close(costs[layer, triplets], torch.tensor(plain))
        best = min(
            permutations(range(Q), len(triplets)),
            key=lambda nodes: sum(row[node] for row, node in zip(plain, nodes, strict=True)),
        )
        assert match[layer, triplets].tolist() == list(best)
    assert (match[:, 4] == UNMATCHED).all()  # The self-relation.


def test_triplets_beyond_the_nodes_stay_unmatched():
    truth, samples = truth_of([], [(s, o, 0) for s, o in permutations(range(3), 2)])
    match = assigner().assign(proposals_of(0), truth, samples)
    assert sorted(match[0].tolist()) == [UNMATCHED, UNMATCHED, 0, 1, 2, 3]


def test_a_match_with_too_little_overlap_does_not_stand():
    proposals, matcher = proposals_of(0, "No"), assigner()
    truth, samples = truth_of([(0, 1, 2), (1, 2, 0), (0, 2, 3)], [(2, 0, 1)])
    plain = matcher.assign(proposals, truth, samples)
    worse = torch.zeros(L, 4)
    for layer, row in product(range(L), range(4)):
        ends = proposals.assembled.boxes[layer, truth.images[row], plain[layer, row] :: Q]
        worse[layer, row] = min(map(plain_giou, ends, truth.boxes[row]))
    matcher.min_overlap = float(worse.mean())
    expected = plain.where(worse > worse.mean(), UNMATCHED)
    assert torch.equal(matcher.assign(proposals, truth, samples), expected)
    assert matcher.assign(proposals, *truth_of([], [])).shape == (L, 0)


def test_the_authors_matching_drops_one_of_two_triplets_that_land_on_a_node(monkeypatch):
    truth, samples = truth_of([], [(0, 1, 2), (1, 2, 0), (2, 2, 0)])
    cost = torch.full((1, 3, Q, 2), 5.0)
    cost[0, 0, 2, 0], cost[0, 1, 2, 1], cost[0, 2, 3, 0], cost[0, 0, 0, 0] = 1, 2, 1, 3.5
    cost[0, 1, 1, 0] = 4  # Entry 2 of the second triplet's row, which is taken for node 2's.
    official, plain = OfficialTripletAssigner([{"type": "CentreCost"}]), assigner()
    for matcher, nodes in (official, [UNMATCHED, 2, 3]), (plain, [2, 1, UNMATCHED]):
        monkeypatch.setattr(matcher, "cost", lambda *_: cost)
        assert matcher.assign(None, truth, samples).tolist() == [nodes]
    match = torch.tensor([nodes])
    assert (official.count(match), plain.count(match)) == (3, 2)


def test_a_broken_cost_names_its_term_and_image():
    proposals = proposals_of(0)
    proposals.centres[0, 1] = torch.nan
    with pytest.raises(NonFiniteError, match="cost CentreCost is not finite on image 'image 1'"):
        assigner().assign(proposals, *truth_of([(0, 1, 0)], [(0, 1, 0)]))


def matched_nodes(ignored=False):
    """Both images' triplets on node 1 of the first layer and node 3 of the second."""
    truth, _ = truth_of([(0, 1, 2)], [(2, 0, 1)])
    truth.ignored[0] = ignored
    layers, nodes = torch.tensor([0, 0, 1, 1]), torch.tensor([1, 1, 3, 3])
    rows = torch.tensor([0, 1, 0, 1])
    return MatchedNodes(layers, nodes, truth[rows], torch.tensor([0.5, 1.0]), torch.tensor(2.0))


def test_the_soft_triplet_loss_equals_a_loop():
    (nodes, entities), module, matched = scene(0), neck("Unified"), matched_nodes()
    truth, expected = matched.truth, 0.0
    for row, role in product(range(4), range(2)):
        layer, image, true = matched.layers[row], truth.images[row], truth.boxes[row, role]
        at = layer, image, role, matched.nodes[row]
        by_class, by_box = plain_factors(module, nodes, entities, at)
        box = by_box @ entities.boxes[image]
        probability = (by_class @ entities.probabilities[image])[truth.labels[row, role]]
        boxes = (box - true).abs().sum() + 1 - plain_giou(box, true)
        expected += (0.5, 1.0)[layer] * (0.5 * boxes - 0.3 * probability.log()) / 2
    losses = module.loss(nodes, entities, matched, TripletEndLoss())
    torch.testing.assert_close(losses["loss_assembly"], expected)


def test_gumbel_draws_one_entity_and_still_trains_the_indicators():
    nodes, entities = scene(0)
    nodes.boxes.requires_grad_()
    module = neck("Gumbel", links={"type": "RuleAssembler"})
    drawn = module.mixing(module(nodes, entities)).detach()
    torch.testing.assert_close(drawn, F.one_hot(drawn.argmax(-1), N).float())
    module.loss(nodes, entities, matched_nodes(), TripletEndLoss())["loss_assembly"].backward()
    assert nodes.boxes.grad.any()


@pytest.mark.parametrize("loss", [PredicateFocalLoss(), PredicateCrossEntropy()])
def test_a_masked_triplet_is_neither_positive_nor_background(loss):
    logits = torch.randn(L, B, Q, P + loss.extra_outputs, requires_grad=True)
    loss(logits, matched_nodes(ignored=True)).backward()
    assert (~logits.grad.any(-1)).nonzero().tolist() == [[0, 0, 1], [1, 0, 3]]
    assert (logits.grad[..., :P] < 0).nonzero().tolist() == [[0, 1, 1, 1], [1, 1, 3, 1]]


@pytest.mark.parametrize(("name", "scale"), [("vg", 3.6), ("gqa", 0.5788)])
def test_the_papers_focal_loss_scales_with_the_nodes_over_the_predicates(name, scale):
    model, matched = load_config(f"sgtr_r101_{name}").model, matched_nodes()
    logits = torch.randn(L, B, model.relation_head.num_queries, model.num_predicates)
    loss = MODELS.build(model.relation_head.loss_predicate)(logits, matched)
    matched.layer_weights.fill_(1)  # Its auxiliary layers count in full.
    assert loss / PredicateFocalLoss()(logits, matched) == pytest.approx(scale, rel=1e-4)


def test_softmax_predicates_reach_the_decoder_as_their_probabilities():
    logits = torch.randn(3, P + 1)
    odds = PredicateCrossEntropy().log_odds(logits)
    torch.testing.assert_close(odds.sigmoid(), logits.softmax(1)[:, :-1])


def temperature_after_400_steps(**options):
    torch.manual_seed(0)
    softmax, entities = CosineSoftmax(**options), torch.randn(1, 100, 32)
    optimiser = torch.optim.AdamW(softmax.parameters(), lr=8e-5)
    for _ in range(400):
        optimiser.zero_grad()
        (-softmax(entities[:, None, :1].expand(1, 2, 1, -1), entities)[..., 0].sum()).backward()
        optimiser.step()
    return softmax.temperature()


def test_a_learnt_temperature_falls_quickly_by_default_and_gradually_on_a_benchmark():
    assert (temperature_after_400_steps() < 0.15).all()
    head = load_config("sgtr-plus_r101_vg").model.relation_head
    for part in head.neck, head.anchors:
        assert temperature_after_400_steps(**part.temperature).tolist() == 2 * [
            pytest.approx(0.91, abs=0.01)
        ]
    assert math.isclose(CosineSoftmax(3e-3, rate=0).temperature()[0], 3e-3, rel_tol=1e-5)
    with pytest.raises(InputError, match="must be above"):
        CosineSoftmax(initial=0)


@seeded
@given(seeds, st.booleans())
def test_roi_attention_equals_attention_over_roi_align_tokens(seed, padded):
    torch.manual_seed(seed)
    grid, filled = (6, 7), [(6, 7), (4, 5) if padded else (6, 7)]
    padding = torch.ones(B, *grid, dtype=torch.bool)
    for image, (height, width) in enumerate(filled):
        padding[image, :height, :width] = False
    tokens, position = torch.randn(2, B, 42, D)
    features = ImageFeatures(tokens, position, padding.flatten(1) if padded else None, grid)
    lookup, query, anchors = RoILookup(D, 2, size=3), torch.randn(B, Q, D), boxes(B, Q)
    result = lookup(query, Scene(features, None, None), anchors)
    for image, (height, width) in enumerate(filled):
        corners = box_convert(anchors[image], "cxcywh", "xyxy") * torch.tensor([width, height] * 2)
        maps = (
            x[image].T.view(1, D, *grid)[..., :height, :width] for x in (tokens + position, tokens)
        )
        keys, values = (roi_align(x, [corners], 3, 1, 2, aligned=True).flatten(2).mT for x in maps)
        torch.testing.assert_close(
            result[image], lookup.attention(query[image, :, None], keys, values)[:, 0]
        )
