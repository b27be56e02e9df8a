from copy import deepcopy

import pytest
import torch

from mmsgg.errors import InputError
from mmsgg.models.assigners import solve
from mmsgg.registry import MODELS
from tests.helpers.tiny import batch, build, losses, sample, tiny_model

FROZEN = ["detector.backbone", "detector.neck", "detector.encoder"]


def mixed_batch():
    torch.manual_seed(1)
    return batch(
        sample("a", 3, [(0, 1, 0)], (64, 48)), sample("b", 0), sample("c", 5, (), (40, 64))
    )


@pytest.mark.parametrize("detector", ["DETR", "DABDETR"])
def test_losses_and_gradients_equal_the_stock_detectors(detector):
    cfg = tiny_model(detector)
    model = build(cfg)
    cfg.detector.bbox_head.num_classes = cfg.num_classes
    stock = MODELS.build(deepcopy(cfg.detector))
    stock.load_state_dict(model.detector.state_dict())
    for each in model.detector, stock:
        each.eval()
    inputs, samples = model.data_preprocessor(mixed_batch(), True).values()

    queries = model.adapter.queries(inputs, samples)
    costs = model.adapter.costs(queries, samples)
    ours = model.adapter.loss(queries, costs, [solve(cost[-1]) for cost in costs], samples)
    theirs = stock.loss(inputs, samples)
    for name in "loss_cls", "loss_bbox", "loss_iou":
        torch.testing.assert_close(ours[name], theirs[name], rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(sum(ours.values()), sum(theirs.values()), rtol=1e-4, atol=1e-5)

    sum(ours.values()).backward()
    sum(theirs.values()).backward()
    for mine, other in zip(model.detector.parameters(), stock.parameters(), strict=True):
        torch.testing.assert_close(mine.grad, other.grad, rtol=1e-2, atol=1e-3)


def test_the_last_layer_follows_the_matching_that_it_is_given():
    model = build(tiny_model("DETR"))
    inputs, samples = model.data_preprocessor(batch(sample("a", 2)), True).values()
    queries = model.adapter.queries(inputs, samples)
    costs = model.adapter.costs(queries, samples)
    loss = model.adapter.loss(queries, costs, [torch.tensor([7, 3])], samples)["loss_bbox"]
    (gradient,) = torch.autograd.grad(loss, queries.raw.matching.boxes)
    assert gradient[-1, 0].any(1).nonzero().flatten().tolist() == [3, 7]


def test_denoising_queries_never_reach_the_matching_queries():
    model = build(tiny_model("DNDETR"))
    data = model.data_preprocessor(mixed_batch(), True)
    plain = model.eval().adapter.queries(*data.values())
    model.detector.training = True
    noised = model.adapter.queries(*data.values())
    assert noised.raw.denoising.size == 2 * 5
    torch.testing.assert_close(noised.features, plain.features, atol=1e-5, rtol=1e-4)


def test_denoising_groups_see_neither_each_other_nor_padding():
    detector = build(tiny_model("DNDETR")).detector
    inputs, _ = detector.pre_decoder(torch.zeros(2, 4, 64))
    denoising = detector.add_denoising(inputs, [sample("a", 2), sample("b", 1)])
    assert [slots.tolist() for slots in denoising.slots] == [[[0, 1], [2, 3]], [[0], [2]]]
    seen = (~inputs["hidden"][::4, :5, :5]).int().tolist()
    assert seen[0] == [[1, 1, 0, 0, 1]] * 2 + [[0, 0, 1, 1, 1]] * 2 + [[0, 0, 0, 0, 1]]
    assert seen[1] == [[1, 0, 0, 0, 1]] * 2 + [[0, 0, 1, 0, 1]] * 2 + [[0, 0, 0, 0, 1]]


@pytest.mark.parametrize(("noise", "moved"), [(0.0, False), (0.4, True)])
def test_denoising_starts_from_the_true_boxes(noise, moved):
    cfg = tiny_model("DNDETR")
    cfg.detector.box_noise = noise
    model = build(cfg)
    truth = sample("a", 3)
    # The box branch starts at zero, so each layer returns its anchors.
    boxes = model.adapter.queries(*model.data_preprocessor(batch(truth), True).values())
    centres = boxes.raw.denoised.boxes[0, 0, :3, :2] * 64
    corners = truth.gt_instances.bboxes
    shift = (centres - (corners[:, :2] + corners[:, 2:]) / 2).abs()
    assert (shift <= (corners[:, 2:] - corners[:, :2]) * noise / 2 + 1e-3).all()
    assert (shift.max() > 0.1) == moved


class TestFeatureCache:
    @pytest.fixture
    def model(self):
        cfg = tiny_model("DETR")
        cfg.frozen, cfg.adapter.cache_gb = FROZEN, 1.0
        model = build(cfg)
        model.encoded = []
        model.detector.backbone.register_forward_hook(lambda *_: model.encoded.append(1))
        return model

    def test_each_image_is_encoded_once(self, model):
        first, second = losses(model, mixed_batch()), losses(model, mixed_batch())
        assert len(model.encoded) == 3
        assert first == second

    def test_a_padded_batch_gives_each_images_own_queries(self, model):
        data = mixed_batch()
        cached = model.adapter.queries(*model.data_preprocessor(data, True).values()).features
        alone = {key: values[2:] for key, values in data.items()}
        fresh = model.eval().adapter.queries(*model.data_preprocessor(alone).values()).features
        torch.testing.assert_close(cached[2:], fresh, atol=1e-4, rtol=1e-4)

    def test_one_changed_pixel_is_encoded_anew(self, model):
        losses(model, data := mixed_batch())
        data["inputs"][1][0, 0, 0] ^= 1
        losses(model, data)
        assert len(model.encoded) == 4

    def test_new_weights_empty_it(self, model):
        losses(model, mixed_batch())
        model.load_state_dict(build(tiny_model("DETR"), seed=1).state_dict())
        losses(model, mixed_batch())
        assert len(model.encoded) == 6

    def test_it_stays_within_its_memory(self, model):
        model.adapter.cache.capacity = 20_000
        assert losses(model, mixed_batch()) == losses(model, mixed_batch())
        assert 0 < model.adapter.cache.size <= 20_000

    def test_it_refuses_an_encoder_that_learns(self, model):
        model.detector.encoder.requires_grad_(True)
        with pytest.raises(InputError, match=r"model\.frozen"):
            losses(model, mixed_batch())
