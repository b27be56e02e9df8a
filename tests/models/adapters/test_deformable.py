from copy import deepcopy

import pytest
import torch

from mmsgg.config.loading import load_config
from mmsgg.errors import InputError
from mmsgg.models.assigners import solve
from mmsgg.registry import MODELS
from tests.helpers import manual
from tests.helpers.tiny import batch, build, losses, sample


def scenes():
    torch.manual_seed(1)
    return batch(sample("a", 3, [(0, 1, 0)], (96, 64)), sample("b", 2, [(1, 0, 1)], (64, 96)))


@pytest.mark.parametrize("two_stage", [False, True])
def test_deformable_detrs_losses_equal_the_stock_detectors(two_stage):
    cfg = load_config("dsgg_deformable-detr-r50_vg").model
    cfg.detector.update(num_queries=12, as_two_stage=two_stage, with_box_refine=two_stage)
    cfg.detector.backbone.update(base_channels=4, zero_init_residual=False)
    cfg.detector.neck.in_channels = [32, 64, 128]
    for stack, layers in (cfg.detector.encoder, 1), (cfg.detector.decoder, 2):
        stack.num_layers, stack.layer_cfg.ffn_cfg.feedforward_channels = layers, 32
    model = build(cfg)
    cfg.detector.bbox_head.num_classes = cfg.num_classes
    stock = MODELS.build(deepcopy(cfg.detector))
    stock.load_state_dict(model.detector.state_dict())
    inputs, samples = model.data_preprocessor(scenes(), True).values()

    queries = model.adapter.queries(inputs, samples)
    costs = model.adapter.costs(queries, samples)
    ours = model.adapter.loss(queries, costs, [solve(cost[-1]) for cost in costs], samples)
    theirs = stock.train().loss(inputs, samples)
    assert ("loss_proposals" in ours) == two_stage
    torch.testing.assert_close(sum(ours.values()), sum(theirs.values()), rtol=1e-4, atol=1e-5)
    assert all(len(result.pred_relations) for result in model.eval().test_step(scenes()))


def test_the_manuals_adapter_trains_a_head_on_a_frozen_two_stage_detector():
    steps = [step.text for step in manual.steps("docs/new-detector.md") if step.is_python]
    exec(steps[0], {})
    exec(steps[1], names := {})
    try:
        cfg = load_config("dsgg_tiny_shapes", {"model": names["model"]}).model
        model = build(cfg)
        model.parse_losses(losses(model, scenes()))[0].backward()
        assert all(weight.grad is not None for weight in model.relation_head.parameters())
        assert model.capabilities.given_boxes == 40
        assert all(len(result.pred_relations) for result in model.eval().test_step(scenes()))
        with pytest.raises(InputError, match=r"add 'detector' to model\.frozen"):
            losses(build({**cfg, "frozen": []}).eval(), scenes())
    finally:
        MODELS.module_dict.pop("FasterRCNNAdapter")
