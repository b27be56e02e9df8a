from copy import deepcopy
from pathlib import Path

import mmdet
import numpy as np
import pytest
import torch
from torchvision.ops import sigmoid_focal_loss

from mmsgg.config.loading import load_config
from mmsgg.engine.graphs import to_graph
from mmsgg.errors import InputError
from mmsgg.inference.panoptic import mask_overlaps
from mmsgg.models.assigners import solve
from mmsgg.registry import MODELS
from tests.helpers.panoptic import (
    HEAD,
    VOCABULARY,
    assert_same_segments,
    confident,
    masked_sample,
    panoptic_model,
    stock_detector,
)
from tests.helpers.tiny import batch, build, losses, narrow, sample

POINTS = {"model.detector.train_cfg.num_points": 64}


def mixed_batch():
    torch.manual_seed(1)
    return batch(
        masked_sample("a", 4, [(0, 1, 2), (3, 1, 0)], (40, 64)),
        masked_sample("b", 1, shape=(64, 48)),
        masked_sample("c", 2, shape=(64, 64)),
    )


def test_losses_and_gradients_equal_stock_mmdet(monkeypatch):
    model = panoptic_model(three_levels=True, **POINTS)
    # Initial offsets lead exactly to cell centres, where rounding picks the side of a kink.
    attention = model.detector.panoptic_head.pixel_decoder.encoder.layers[0].self_attn
    attention.sampling_offsets.bias.data.normal_()
    stock, adapter = stock_detector(model), model.adapter
    model.data_preprocessor.pad_mask = True  # Stock needs it.
    data = model.data_preprocessor(mixed_batch(), True)
    inputs, samples = data["inputs"], data["data_samples"]
    # Every mask is sampled at the same points, in whatever order they are drawn.
    points = torch.rand(1, 192, 2)
    monkeypatch.setattr(torch, "rand", lambda *s, **_: fixed(s[0] if len(s) == 1 else s))

    def fixed(shape):
        return points[:, : shape[1]].repeat(shape[0], 1, 1)

    queries = adapter.queries(inputs, samples)
    costs = adapter.costs(queries, samples)
    ours = adapter.loss(queries, costs, [solve(cost[-1]) for cost in costs], samples)
    theirs = stock.loss(inputs, samples)
    earlier = sum(loss for name, loss in theirs.items() if name.startswith("d"))
    expected = {name: theirs.get(name, earlier).sum() for name in ours}
    torch.testing.assert_close(ours, expected, rtol=1e-4, atol=1e-4)
    gradients = []
    for detector, terms in (model.detector, ours), (stock, theirs):
        sum(terms.values()).backward()
        gradients.append({name: p.grad for name, p in detector.named_parameters()})
    torch.testing.assert_close(*gradients, rtol=1e-2, atol=2e-3)


@pytest.mark.parametrize("original", [(40, 56), (97, 135)])
def test_masks_and_the_panoptic_map_equal_stock_mmdet(original):
    model = confident(panoptic_model(three_levels=True))
    stock = stock_detector(model).eval()
    data = batch(sample("a", 0, shape=(40, 56)))
    data["data_samples"][0].set_metainfo({"ori_shape": original})
    data = model.data_preprocessor(data)
    with torch.no_grad():
        (ours,) = model(**deepcopy(data), mode="predict")
        (theirs,) = stock.predict(data["inputs"], data["data_samples"])
        logits, masks = stock.panoptic_head.predict(stock.extract_feat(data["inputs"]), [theirs])
    assert_same_segments(ours.pred_segments, theirs.pred_panoptic_seg.sem_seg[0])
    entities = ours.pred_instances
    scores, labels = logits[0, entities.queries].softmax(-1)[:, :-1].max(1)
    resized = torch.nn.functional.interpolate(masks[..., :40, :56], original, mode="bilinear")
    torch.testing.assert_close((entities.scores, entities.labels), (scores, labels))
    assert (entities.masks != (resized[0, entities.queries] > 0)).float().mean() < 1e-4


def test_the_psg_configs_use_the_papers_focal_mask_loss():
    paper = load_config("dsgg_r50_psg").model.detector.panoptic_head.loss_mask
    model = panoptic_model(**{f"{HEAD}.loss_mask": paper})
    inputs, samples = model.data_preprocessor(batch(masked_sample("a", 2)), True).values()
    queries, match = model.adapter.queries(inputs, samples), torch.tensor([3, 5])
    loss = model.adapter.loss(queries, model.adapter.costs(queries, samples), [match], samples)
    masks = torch.from_numpy(samples[0].gt_instances.masks.masks).float()
    truth = torch.nn.functional.avg_pool2d(masks, 4)
    expected = sigmoid_focal_loss(queries.masks[0, match], truth, 0.25, 2.0, "mean")
    torch.testing.assert_close(loss["loss_mask"], expected)


def test_only_related_or_confident_entities_are_upsampled():
    model = panoptic_model(**{"model.decoder.max_triplets": 2, "model.decoder.max_pairs": 2}).eval()
    data = batch(sample("a", 0))
    (result,) = model.test_step(deepcopy(data))
    entities, relations = result.pred_instances, result.pred_relations
    assert relations.pairs.unique().tolist() == list(range(len(entities)))
    assert 2 <= len(entities) <= 6 and len(result.pred_segments) == 0
    # The renumbered pairs are still those of the queries that scored so.
    _, output = model(**model.data_preprocessor(data), mode="tensor")
    subjects, objects = entities.queries[relations.pairs].T
    both = entities.scores[relations.pairs].prod(1)
    torch.testing.assert_close(
        relations.scores, output.scores[0, subjects, objects, relations.labels] * both
    )
    assert all(entity.mask.size == (64, 64) for entity in to_graph(result, VOCABULARY).entities)


def test_triplet_nms_goes_by_masks():
    model = panoptic_model().eval()
    head = model.detector.panoptic_head
    for table in head.query_feat, head.query_embed:  # Queries 2 to 15 repeat 0 and 1.
        table.weight.data[2:] = table.weight.data[:2].repeat(7, 1)
    data = model.data_preprocessor(batch(sample("a", 0)))
    (proposals,) = model.propose(*data.values())
    first, second = proposals.entities.mask_logits[:2] > 0
    overlaps = mask_overlaps(proposals.entities.mask_logits, proposals.sizes)
    iou = (first & second).sum() / (first | second).sum()
    assert overlaps[0, 2] == 1 and overlaps[0, 1] == pytest.approx(iou)
    (result,) = model(**data, mode="predict")
    kinds = (result.pred_instances.queries[result.pred_relations.pairs] % 2).tolist()
    triplets = [(*k, int(p)) for k, p in zip(kinds, result.pred_relations.labels, strict=True)]
    assert len(triplets) == len(set(triplets)) > 0


def test_empty_masks_give_an_empty_graph():
    model = panoptic_model().eval()
    last = model.detector.panoptic_head.mask_embed[-1]
    last.weight.data.zero_()
    last.bias.data.zero_()
    (result,) = model.test_step(batch(sample("a", 0)))
    graph = to_graph(result, VOCABULARY)
    assert (graph.entities, graph.relations, graph.segments) == ([], [], [])


@pytest.mark.parametrize("options", [{}, POINTS], ids=["cells", "points"])
@pytest.mark.parametrize("entities", [0, 20], ids=["no entities", "more than queries"])
def test_every_parameter_gets_a_gradient(options, entities):
    model = panoptic_model(**options)
    sum(losses(model, batch(masked_sample("a", entities))).values()).backward()
    assert all(p.grad is not None and p.grad.isfinite().all() for p in model.parameters())


@pytest.mark.parametrize("options", [{}, POINTS], ids=["cells", "points"])
def test_twenty_bf16_steps_with_extreme_logits_and_an_empty_mask_stay_finite(options):
    model = panoptic_model(**options)
    head = model.detector.panoptic_head
    for layer in head.cls_embed, head.mask_embed[-1], model.relation_head.classifier.layers[-1]:
        layer.weight.data *= 1e4
    hard = masked_sample("a", 3, [(0, 1, 2), (2, 0, 1)], (32, 32))
    hard.gt_instances.masks.masks[0] = 0
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, fused=True)
    for _ in range(20):
        with torch.autocast("cpu", torch.bfloat16):
            total = sum(losses(model, batch(hard)).values())
        optimizer.zero_grad()
        total.backward()
        optimizer.step()
        assert 100 < total < np.inf
    assert all(parameter.isfinite().all() for parameter in model.parameters())


def test_training_without_masks_says_what_to_set():
    with pytest.raises(InputError, match="with_mask=True"):
        losses(panoptic_model(), batch(sample("a", 2)))


@pytest.mark.parametrize(
    ("name", "millions"), [("r50", 44.2), ("swin-b", 107.1), ("swin-l", 215.6)]
)
def test_psg_models_have_the_papers_parameter_counts(name, millions):
    cfg = load_config(f"dsgg_{name}_psg").model
    # Left empty, since only the shapes matter.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.nn.init, "kaiming_uniform_", lambda tensor, **_: tensor)
        model = MODELS.build(cfg)
    assert sum(p.numel() for p in model.parameters()) / 1e6 == pytest.approx(millions, abs=0.5)


@pytest.mark.parametrize("name", ["r50", "swin-b", "swin-l"])
def test_psg_configs_name_the_checkpoints_that_mmdet_lists(name):
    listed = Path(mmdet.__file__).with_name(".mim") / "configs/mask2former/metafile.yml"
    url = load_config(f"dsgg_{name}_psg").model.pretrained.checkpoint
    assert f"Weights: {url}\n" in listed.read_text() and f"mask2former_{name}" in url


def test_recomputing_keeps_less_and_gives_the_same_gradients():
    def step(recompute):
        cfg = load_config("dsgg_r50_psg", POINTS).model
        cfg.adapter.recompute = recompute
        narrow(cfg)
        model, kept = build(cfg), []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda tensor: kept.append(tensor.numel()) or tensor, lambda tensor: tensor
        ):
            loss = model.parse_losses(losses(model, mixed_batch()))[0]
        loss.backward()
        return sum(kept), [p.grad for p in model.parameters() if p.requires_grad]

    (more, expected), (less, gradients) = step(False), step(True)
    assert less < more
    torch.testing.assert_close(gradients, expected)
