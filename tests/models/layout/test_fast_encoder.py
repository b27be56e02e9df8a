"""Fast mode for a fine-tuned OWL-ViT, which downloads the published weights."""

from copy import deepcopy

import pytest
import torch

from mmsgg.export.checking import pattern
from mmsgg.modelfile.loading import read_model
from mmsgg.models.accelerate.precision import fast_mode
from mmsgg.models.layout import fast_encoder
from mmsgg.models.layout.owl_vit import OwlEncoder
from tests.helpers.owl import ENCODER


def test_another_size_stays_in_torch():
    with fast_mode("cpu"):
        encoder = OwlEncoder(3, **ENCODER).requires_grad_(False)
        assert not fast_encoder.applies(encoder, torch.zeros(1, 3, 96, 96))


@pytest.mark.slow
@torch.no_grad()
def test_int8_is_near_fp32_and_follows_the_models_own_weights():
    encoder = read_model("built-in").build().detector.encoder
    images = (torch.tensor(pattern(768, 768)).permute(2, 0, 1)[None] - 120.0) / 68
    exact = encoder(images)
    with fast_mode("cpu"):
        assert fast_encoder.applies(encoder, images)
        quick = encoder(images)
        encoder.class_head["logit_shift"].bias += 1
        torch.testing.assert_close(encoder(images).shift, quick.shift + 1)
        assert not fast_encoder.applies(deepcopy(encoder).requires_grad_(), images)
    assert 0.005 < (quick.tokens - exact.tokens).norm() / exact.tokens.norm() < 0.1
    assert (quick.corners - exact.corners).abs().median() < 0.01
