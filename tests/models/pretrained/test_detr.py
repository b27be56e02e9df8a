import pytest
import torch

from mmsgg.config.loading import load_config
from mmsgg.errors import InputError
from mmsgg.graph import Vocabulary
from mmsgg.models.pretrained.detr import HubDETR, convert
from mmsgg.models.pretrained.hub import HubBackbone, hub_weights
from mmsgg.registry import MODELS
from tests.helpers.tiny import batch, build, sample, tiny_model

REPO = "facebook/detr-resnet-50"


def finetune_model(classes):
    cfg = load_config("dsgg_r50_finetune").model
    model = MODELS.build({**cfg, "num_classes": len(classes), "num_predicates": 1})
    model.set_vocabulary(Vocabulary(classes, ("on",)), [1])
    return model.eval()


@torch.no_grad()
def test_the_converted_detector_equals_that_of_transformers():
    from transformers import DetrForObjectDetection

    model = finetune_model(tuple(map(str, range(91))))
    weights = model.detector.state_dict()
    weights.update(convert(hub_weights(REPO)))
    model.detector.load_state_dict(weights)
    torch.manual_seed(0)
    data = batch(sample("a", 0, shape=(160, 224)), sample("b", 0, shape=(128, 160)))
    inputs, samples = model.data_preprocessor(data).values()
    ours = model.adapter.queries(inputs, samples).raw.matching

    seen = torch.ones(2, 160, 224, dtype=torch.long)
    seen[1, 128:], seen[1, :, 160:] = 0, 0
    theirs = DetrForObjectDetection.from_pretrained(REPO).eval()(inputs, seen)
    torch.testing.assert_close(ours.logits[-1], theirs.logits, atol=1e-3, rtol=0)
    torch.testing.assert_close(ours.boxes[-1], theirs.pred_boxes, atol=1e-3, rtol=0)


def test_classes_carry_over_by_name_unless_coco_never_labelled_them():
    model = finetune_model(("bike", "hat", "Person", "unicorn"))
    model.pretrained.load_into(model)
    rows = model.detector.bbox_head.fc_cls.weight
    source = hub_weights(REPO)["class_labels_classifier.weight"]
    assert torch.equal(rows[[0, 2, 4]], source[[2, 1, 91]])
    assert torch.equal(rows[1], rows[3])


def test_a_backbone_of_another_depth_is_refused(tmp_path):
    from safetensors.torch import save_file

    model = build(tiny_model())
    weights = {k: v.contiguous() + 1 for k, v in model.detector.backbone.state_dict().items()}
    save_file(weights, tmp_path / "model.safetensors")
    HubBackbone(str(tmp_path)).load_into(model)
    assert torch.equal(model.detector.backbone.conv1.weight, weights.pop("conv1.weight"))
    save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match=r"lacks conv1\.weight"):
        HubBackbone(str(tmp_path)).load_into(model)


def test_being_offline_gets_a_message_with_the_way_out(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    model = build(tiny_model())
    model.vocabulary = Vocabulary(("a",), ("b",))
    with pytest.raises(InputError, match=r"cannot fetch .*model\.pretrained\.repo=FOLDER"):
        HubDETR(REPO).load_into(model)
