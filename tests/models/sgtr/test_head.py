"""The head as a whole, and each head on each box detector."""

from copy import deepcopy

import pytest
import torch

from mmsgg.config.loading import CONFIG_ROOT, load_config
from mmsgg.errors import InputError
from mmsgg.models import Queries
from mmsgg.models.layers.attention import Attention
from mmsgg.models.sgtr.queries import PairAnchors
from mmsgg.models.sgtr.structures import giou
from tests.helpers.tiny import batch, build, losses, sample, tiny_model

HEADS = ["dsgg", "sgtr", "sgtr-plus"]


def tiny_dino():
    """DINO's decoder has a fixed width, so only its depth and its backbone shrink."""
    cfg = tiny_model()
    stock = load_config(CONFIG_ROOT / "_base_/models/dino_r50.py").model
    stock.detector.backbone.update(base_channels=4, zero_init_residual=False)
    stock.detector.update(num_queries=16, dn_cfg={"group_cfg": {"num_dn_queries": 8}})
    stock.detector.neck.in_channels = [32, 64, 128]
    for stack, layers in (stock.detector.encoder, 1), (stock.detector.decoder, 2):
        stack.num_layers, stack.layer_cfg.ffn_cfg.feedforward_channels = layers, 32
    cfg.detector, cfg.adapter = stock.detector, stock.adapter
    return cfg


def model_of(head="sgtr-plus", detector="DNDETR", **options):
    cfg = tiny_dino() if detector == "DINO" else tiny_model(detector)
    cfg.relation_head = load_config(f"{head}_tiny_shapes").model.relation_head
    cfg.relation_head.update(options)
    return build(cfg)


def scenes():
    torch.manual_seed(1)
    first = sample("a", 3, [(0, 1, 2), (0, 1, 4), (2, 0, 1)], shape=(96, 64))
    return batch(first, sample("b", 2, [(1, 0, 0)], shape=(64, 128)))


def run(model, data, **options):
    data = model.data_preprocessor(data, False)
    queries = model.adapter.queries(data["inputs"], data["data_samples"])
    return model.relation_head(queries, data["data_samples"], **options)


@pytest.mark.parametrize("detector", ["DETR", "DNDETR", "DINO"])
@pytest.mark.parametrize("head", HEADS)
def test_each_head_trains_on_each_detector(head, detector):
    model = model_of(head, detector)
    # The second batch has nothing to learn from, which distributed training must survive too.
    for data in scenes(), batch(sample("empty", 0)):
        model.zero_grad()
        model.parse_losses(losses(model, data))[0].backward()
        for name, weight in model.named_parameters():
            assert not weight.requires_grad or weight.grad.isfinite().all(), name
    for result in model.eval().test_step(scenes()):
        assert len(result.pred_instances) == 16 and result.pred_relations.scores.isfinite().all()


def test_dino_losses_equal_mmdets():
    model = model_of("dsgg", "DINO", assigner={"type": "EntityAssigner"})
    data = model.data_preprocessor(scenes(), True)
    torch.manual_seed(0)
    stock = model.detector.loss(data["inputs"], data["data_samples"])
    torch.manual_seed(0)
    own = model(**data, mode="loss")
    groups = {
        "loss_proposals": lambda name: name.startswith("enc_"),
        "loss_denoising": lambda name: "dn_" in name,
        "loss_aux": lambda name: name.startswith("d0.loss"),
        "loss_cls": "loss_cls".__eq__,
        "loss_iou": "loss_iou".__eq__,
    }
    for name, belongs in groups.items():
        expected = sum(value for key, value in stock.items() if belongs(key))
        torch.testing.assert_close(own[name], expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("head", HEADS[1:])
def test_training_works_in_bf16(head):
    model = model_of(head, num_encoder_layers=1)
    exact = model.parse_losses(losses(model.eval(), scenes()))[0]
    with torch.autocast("cpu", torch.bfloat16):
        mixed = model.parse_losses(losses(model, scenes()))[0]
    mixed.backward()
    torch.testing.assert_close(mixed, exact, rtol=0.05, atol=0)


def test_padding_does_not_reach_the_nodes():
    model = model_of(num_encoder_layers=1).eval()
    data = model.data_preprocessor(scenes(), False)
    queries = model.adapter.queries(data["inputs"], data["data_samples"])
    before = model.relation_head(queries, data["data_samples"]).nodes
    assert queries.image.padding.any()
    queries.image.tokens[queries.image.padding] = 100
    after = model.relation_head(queries, data["data_samples"]).nodes
    torch.testing.assert_close(vars(before), vars(after))


@pytest.mark.parametrize(("head", "keys"), [("sgtr", (16,)), ("sgtr-plus", (12, 16))])
def test_attention_maps_come_on_request(head, keys):
    model = model_of(head).eval()
    plain, shown = run(model, scenes()), run(model, scenes(), attention=True)
    assert not plain.attention and torch.equal(plain.nodes.logits, shown.nodes.logits)
    shapes = {part: maps.shape[3:] for part, maps in shown.attention.items()}
    assert shapes == {"subject": keys, "object": keys, "predicate": (12, 16)}
    for maps in shown.attention.values():
        torch.testing.assert_close(maps.flatten(3).sum(3), torch.ones(2, 2, 32))


def test_candidates_pair_links_by_rank():
    model = model_of().eval()
    head, output = model.relation_head, run(model, scenes())
    links = head.neck(output.nodes, output.entities).sum(0)[-1]
    for image, candidates in enumerate(head.candidates(output)):
        for row, pair in enumerate(candidates.pairs.tolist()):
            node, rank = divmod(row, 3)
            order = links[image, :, node].argsort(descending=True)
            assert pair == order[:, rank].tolist()
            assert torch.equal(candidates.logits[row], output.nodes.logits[-1, image, node])


@pytest.mark.parametrize("pooled", [False, True])
def test_only_the_best_predicates_of_distinct_boxes_are_proposed(pooled):
    model = model_of("sgtr", predicates_per_node=2, pool_predicates=pooled).eval()
    head, output = model.relation_head, run(model, scenes())
    logits, candidates = output.nodes.logits[-1, 1], head.candidates(output)[1]
    least = logits.flatten().topk(64).values[-1] if pooled else logits.topk(2).values[:, -1:]
    assert torch.equal(candidates.logits[::3], logits.where(logits >= least, -torch.inf))
    overlaps = giou(*output.entities.boxes[1, candidates.pairs.T], aligned=True)
    head.max_pair_overlap = overlaps.mean().item()
    expected = candidates.logits.where(overlaps[:, None] < overlaps.mean(), -torch.inf)
    assert torch.equal(head.candidates(output)[1].logits, expected)


@pytest.mark.parametrize("head", HEADS[1:])
def test_inner_dropout_reaches_every_attention_and_acts_only_in_training(head):
    layer_cfg = {"num_heads": 4, "feedforward_dims": 16, "dropout": 0.0, "inner_dropout": 0.5}
    model = model_of(head, layer_cfg=layer_cfg).eval()
    assert {m.dropout for m in model.relation_head.modules() if isinstance(m, Attention)} == {0.5}
    for training in False, True:
        model.relation_head.train(training)
        first, second = (run(model, data).nodes.logits for data in [scenes(), scenes()])
        assert torch.equal(first, second) != training


def test_shared_layers_are_stored_once_and_survive_a_copy():
    head = deepcopy(model_of("sgtr", share_layers=True).relation_head)
    first, second = head.layers
    assert second.subject is first.subject and second.branches[1].norm is first.branches[0].norm
    assert len({each.data_ptr() for each in head.state_dict().values()}) == len(head.state_dict())


def test_without_assembling_the_indicators_are_the_entities():
    model = model_of("sgtr", neck={"type": "NoAssembler"}).eval()
    (result,) = model.test_step(batch(sample("a", 2)))
    subjects, objects = result.pred_relations.pairs.T
    assert len(result.pred_instances) == 64 and torch.equal(objects, subjects + 32)


def test_indicators_start_as_the_detectors_outputs():
    model = model_of("sgtr", "DETR", copied_layers=4)
    states = torch.randn(1, 5, 64)
    for indicator in model.relation_head.indicators:
        torch.testing.assert_close(indicator(states, None), model.detector.bbox_head(states))


def test_true_entities_are_read_only_where_asked_for():
    data = scenes()
    moved = deepcopy(data)
    moved["data_samples"][0].gt_instances.bboxes[0] += 5
    for option, same in (None, True), ({"type": "TrueEntities"}, False):
        model = model_of("sgtr", true_entities=option).eval()
        assert torch.equal(run(model, data).nodes.logits, run(model, moved).nodes.logits) == same
    del data["data_samples"][0].gt_instances
    with pytest.raises(InputError, match="needs annotations"):
        run(model, data)


@pytest.mark.parametrize(
    ("options", "message"), [({"anchors": None}, "needs anchors"), ({"top_k": 0}, "positive")]
)
def test_parts_that_do_not_fit_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        model_of(**options)


def entities_at(across, probabilities):
    """Squares of one size in a row, with their centres at `across`."""
    torch.manual_seed(0)
    boxes = torch.tensor([[[x, 0.5, 0.2, 0.2] for x in across]])
    return Queries(torch.randn(1, len(across), 8), torch.tensor([probabilities]), boxes)


@pytest.mark.parametrize(
    ("across", "probabilities", "best"),
    [
        pytest.param([0.3, 0.5, 0.7], [[0.2], [0.9], [0.5]], [1, 2], id="confident"),
        pytest.param([0.1, 0.3, 0.9], [[0.9], [0.5], [0.6]], [0, 1], id="close"),
        pytest.param([0.3, 0.31, 0.5], [[0.9], [0.8], [0.5]], [0, 2], id="no duplicate"),
        pytest.param([0.3, 0.31, 0.5], [[0.9, 0], [0, 0.8], [0.5, 0]], [0, 1], id="two classes"),
    ],
)
def test_pair_anchors_start_on_the_likeliest_pair_and_its_reverse(across, probabilities, best):
    entities = entities_at(across, probabilities)
    boxes, states = PairAnchors(8, 1, 2)(torch.zeros(1, 3, 2, 8), entities)
    ends = torch.tensor([best, best[::-1]])
    assert torch.equal(boxes[0], entities.boxes[0, ends])
    assert torch.equal(states[0, :2], entities.features[0, ends])


def test_pair_anchors_tell_the_predicate_what_its_entities_are_and_where():
    anchors, blank = PairAnchors(8, 1, 1), torch.zeros(1, 3, 1, 8)
    pair, moved, changed = (entities_at([0.3, x], [[0.9], [0.5]]) for x in (0.5, 0.8, 0.5))
    changed.features[0, 1] += 1
    first, *others = (anchors(blank, each)[1][0, 2] for each in (pair, moved, changed))
    assert not any(torch.allclose(first, other) for other in others)


def test_pair_anchors_need_a_pair_for_each_node():
    with pytest.raises(InputError, match="too few pairs"):
        PairAnchors(8, 1, 3)(torch.zeros(1, 3, 3, 8), entities_at([0.3, 0.5], [[0.9], [0.5]]))
