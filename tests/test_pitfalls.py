"""Ways in which a scene graph toolbox can go wrong without a word, each across several packages."""

import json
import shutil

import pytest
import torch
from PIL import Image

from mmsgg import SceneGraphInferencer, masks
from mmsgg.config.loading import load_config
from mmsgg.engine.testing import score
from mmsgg.engine.training import train
from mmsgg.errors import InputError
from tests.helpers.model_files import assert_same_graph, model_file, picture
from tests.helpers.panoptic import NAME, masked_sample, panoptic_model
from tests.helpers.stored import CHECKPOINT, MODEL, V1, changed_model, stored_run
from tests.helpers.tiny import batch, losses

ONE_EPOCH = {"train_cfg.max_epochs": 1}


@pytest.mark.parametrize(
    ("name", "protocol", "length", "batch_size", "rate"),
    [
        ("dsgg_r50_vg", "vg", 60, 16, 1e-4),
        ("dsgg_r50_psg", "psg", 12, 4, 1e-4),
        ("dsgg_swin-l_psg", "psg", 12, 4, 1e-4),
        ("sgtr_r101_vg", "vg", 150_000, 24, 8e-5),
        ("sgtr-plus_r101_vg", "vg", 150_000, 24, 8e-5),
    ],
)
def test_a_paper_config_resolves_to_its_protocol_and_schedule(
    name, protocol, length, batch_size, rate
):
    cfg = load_config(name)
    chosen = cfg.test_evaluator.protocol
    assert (chosen if isinstance(chosen, str) else chosen[0]) == protocol
    assert (cfg.train_cfg.get("max_iters") or cfg.train_cfg.max_epochs) == length
    assert 4 * cfg.train_dataloader.batch_size == cfg.auto_scale_lr.base_batch_size == batch_size
    assert cfg.optim_wrapper.optimizer.lr == rate


def test_the_named_model_wins_over_any_other_and_needs_its_head(tmp_path):
    def scored(model):
        cfg = stored_run(tmp_path, resume=True, load_from=str(CHECKPOINT))
        cfg.update(
            test_dataloader=cfg.val_dataloader, test_evaluator=cfg.val_evaluator, test_cfg={}
        )
        cfg.test_dataloader.dataset.split = "train"
        return score(cfg, model)["R@20"]

    def behead(_, weights):
        for name in [name for name in weights if name.startswith("relation_head")]:
            del weights[name]

    for folder in tmp_path, tmp_path / "test":
        folder.mkdir(exist_ok=True)
        (folder / "last_checkpoint").write_text(shutil.copy(CHECKPOINT, folder))
    bias = {"detector.bbox_head.fc_reg.bias": torch.full((4,), -99.0)}
    blind = changed_model(tmp_path / "blind.safetensors", lambda _, weights: weights.update(bias))
    assert scored(MODEL) > scored(blind) == 0
    with pytest.raises(InputError, match="lacks relation_head"):
        scored(changed_model(tmp_path / "headless.safetensors", behead))


def test_fine_tuning_on_other_names_lists_what_starts_afresh(tmp_path):
    data = shutil.copytree(V1, tmp_path / "data")
    for path in data.glob("*.json"):
        path.write_bytes(path.read_bytes().replace(b'"cup"', b'"mug"').replace(b"near", b"by"))
    train(stored_run(tmp_path / "run", data, load_from=str(MODEL), **ONE_EPOCH))
    (log,) = tmp_path.rglob("*.log")
    text = log.read_text(errors="replace")
    assert "1 classes reset: mug" in text and "1 predicates reset: by" in text


def test_a_box_with_no_area_trains(tmp_path):
    data = shutil.copytree(V1, tmp_path / "data")
    labels = json.loads((data / "train.json").read_bytes())
    for image, box in zip(labels["images"], ([5, 5, 5, 5], [40, 3, 50, 12]), strict=True):
        image["entities"][0]["bbox"] = box
    (data / "train.json").write_text(json.dumps(labels))
    # A loss or a weight that is not finite would stop the run.
    assert train(stored_run(tmp_path / "run", data, **ONE_EPOCH))["images"] == 1


def test_matching_and_losses_stay_in_fp32_under_fp16():
    model = panoptic_model()
    head = model.detector.panoptic_head
    for layer in head.cls_embed, head.mask_embed[-1], model.relation_head.classifier.layers[-1]:
        layer.weight.data *= 300  # Logits that fp16 holds, but not their sums or exponentials.
    hard = masked_sample("a", 3, [(0, 1, 2), (2, 0, 1)], (32, 32))
    hard.gt_instances.masks.masks[0] = 0
    with torch.autocast("cpu", torch.float16):
        terms = losses(model, batch(hard)).values()
    assert {term.dtype for term in terms} == {torch.float32}
    assert 100 < sum(terms) < torch.inf


def test_any_batch_size_gives_every_graph_in_order():
    pictures = [picture(32, 24, seed) for seed in range(5)]
    one, two, four = (SceneGraphInferencer(MODEL, "cpu", n)(pictures, top_k=3) for n in (1, 2, 4))
    assert len({graph.relations[0].score for graph in one}) == 5
    for alone, *together in zip(one, two, four, strict=True):
        for graph in together:
            assert graph.key == alone.key
            assert_same_graph(graph, alone)


def test_the_masks_of_a_large_photograph_have_its_size(tmp_path):
    infer = SceneGraphInferencer(model_file(tmp_path / "m.safetensors", NAME), "cpu")
    (graph,) = infer(picture().resize((4000, 3000), Image.Resampling.NEAREST), top_k=1)
    assert graph.entities
    for entity in graph.entities:
        pixels = masks.decode(entity.mask, 3000, 4000)
        (rows,), (columns,) = pixels.any(1).nonzero(), pixels.any(0).nonzero()
        assert pixels.shape == (3000, 4000)
        assert entity.bbox == (columns[0], rows[0], columns[-1] + 1, rows[-1] + 1)
