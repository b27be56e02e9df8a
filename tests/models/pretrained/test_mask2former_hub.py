import pytest
import torch
from safetensors.torch import load_file, save_file

from mmsgg.config.loading import load_config
from mmsgg.errors import InputError
from mmsgg.graph import Vocabulary
from mmsgg.models.adapters.mask_losses import mask_logits
from mmsgg.models.pretrained.mask2former import MMDetMask2Former
from mmsgg.registry import MODELS
from tests.helpers.tiny import batch, narrow, sample

CLASSES = ("person", "truck", "sky")
SWIN = {"depths": [2, 2, 2, 2], "num_heads": [1, 2, 2, 4], "window_size": 3}


def saved_by_transformers(folder):
    """The published models' structure with a small backbone, and every weight random."""
    import transformers

    stages = [f"stage{number}" for number in (1, 2, 3, 4)]
    config = transformers.Mask2FormerConfig(
        backbone_config=transformers.SwinConfig(embed_dim=8, out_features=stages, **SWIN),
        encoder_feedforward_dim=32,
        dim_feedforward=32,
        id2label=dict(enumerate(CLASSES)),
    )
    model = transformers.Mask2FormerForUniversalSegmentation(config).eval()
    for parameter in model.parameters():
        parameter += 0.05 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    # Older releases of transformers stored this index too.
    index = "model.pixel_level_module.encoder.encoder.layers.0.blocks.0.attention.self"
    extra = {f"{index}.relative_position_index": torch.zeros(9, 9, dtype=torch.long)}
    save_file(load_file(folder / "model.safetensors") | extra, folder / "model.safetensors")
    return model


@pytest.mark.slow
@torch.no_grad()
def test_the_converted_detector_equals_that_of_transformers(tmp_path):
    torch.manual_seed(0)
    theirs = saved_by_transformers(tmp_path)
    cfg = load_config("dsgg_swin-b_psg", {"model.pretrained.checkpoint": str(tmp_path)}).model
    narrow(cfg)
    cfg.detector.backbone.update(embed_dims=8, **SWIN)
    cfg.detector.panoptic_head.in_channels = [8, 16, 32, 64]
    model = MODELS.build({**cfg, "num_classes": 3, "num_predicates": 1}).eval()
    model.set_vocabulary(Vocabulary(CLASSES[::-1], ("on",)), [1])
    model.pretrained.load_into(model)

    inputs, samples = model.data_preprocessor(batch(sample("a", 0, shape=(128, 160)))).values()
    ours, expected = model.adapter.queries(inputs, samples).raw, theirs(inputs)
    classes = expected.class_queries_logits[..., [2, 1, 0, 3]]
    torch.testing.assert_close(ours.logits[-1], classes, atol=1e-3, rtol=0)
    masks = mask_logits(ours.embeddings[-1, 0], ours.features[0])
    torch.testing.assert_close(masks, expected.masks_queries_logits[0], atol=2e-3, rtol=1e-3)
    assert classes.std() > 0.1 and masks.std() > 0.1


def test_a_name_goes_to_the_hub_and_offline_it_says_what_to_do(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(InputError, match=r"cannot fetch .*pretrained\.checkpoint=FOLDER"):
        MMDetMask2Former("facebook/mask2former-swin-large-coco-panoptic").load_into(None)
    with pytest.raises(InputError, match="no such file"):
        MMDetMask2Former("weights/mask2former.pth").load_into(None)
