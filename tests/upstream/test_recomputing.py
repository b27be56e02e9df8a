from copy import deepcopy

import pytest
import torch

from mmsgg.upstream.recomputing import recompute_activations
from tests.helpers.pretend_gpu import on_pretend_gpu
from tests.helpers.tiny import batch, build, losses, sample, tiny_config


def gradient_error(name, pattern):
    """The relative change in the gradient from recomputing, in a model with dropout."""
    data, gradients = batch(sample("a", 3, [(0, 1, 2)])), []
    for patterns in (), pattern:
        model = build(tiny_config(name=name).model).cuda()
        for module in model.modules():
            if isinstance(module, torch.nn.Dropout):
                module.p = 0.1
        recompute_activations(model, patterns)
        sum(losses(model, deepcopy(data)).values()).backward()
        found = [each.grad.flatten() for each in model.parameters() if each.grad is not None]
        gradients.append(torch.cat(found))
    return float((gradients[0] - gradients[1]).norm() / gradients[0].norm())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("dsgg_tiny_shapes", "detector.encoder"),  # mmdet calls it by keyword.
        ("sgtr_tiny_shapes", "relation_head"),  # Its tensors come inside a dataclass.
    ],
)
def test_recomputing_on_a_gpu_replays_the_same_dropout(name, pattern):
    assert on_pretend_gpu(gradient_error, name, pattern) < 1e-6
