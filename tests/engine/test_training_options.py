import json

import numpy as np
import pytest
from mmengine.registry import DefaultScope

from mmsgg import formats, masks
from mmsgg.cli import main
from mmsgg.config.loading import load_config
from mmsgg.datasets.synthetic.dataset import write_scenes
from mmsgg.engine.training import train
from mmsgg.errors import InputError
from mmsgg.modelfile.loading import read_model
from mmsgg.registry import DATASETS
from tests.helpers.native_layouts import write_psg
from tests.helpers.panoptic import NAME
from tests.helpers.tiny import tiny_config, tiny_model


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The tiny panoptic model on PSG's own layout, with every option at once."""
    folder = tmp_path_factory.mktemp("options")
    options = [
        "train_dataloader.batch_size=2",
        "auto_scale_lr.base_batch_size=8",
        "optim_wrapper.accumulative_counts=2",
        "activation_checkpointing=[detector.backbone,detector.*.transformer_decoder.layers.*]",
        "visualizer.type=Visualizer",
        "visualizer.vis_backends.type=TensorboardVisBackend",
    ]
    places = ["--data", str(write_psg(folder / "psg")), "--work-dir", str(folder)]
    flags = ["--smoke", "--amp", "--auto-scale-lr", "--cfg-options", *options]
    pytest.importorskip("tensorboard")
    assert main(["train", NAME, *places, *flags]) == 0
    return folder


def test_a_panoptic_run_reports_both_protocols_and_pq(run):
    scores = json.loads((run / "metrics.json").read_text())
    assert (scores["protocol"], scores["split"], scores["images"]) == ("psg", "test", 2)
    assert "PQ" in scores and "R@20" in scores["psg-strict"]
    assert read_model(run / "model.safetensors").build().adapter.panoptic.stuff == {3}


def test_the_learning_rate_is_scaled_and_steps_are_accumulated(run):
    optimizer = read_model(run / "iter_3.pth").training["optimizer"]
    assert optimizer["param_groups"][0]["initial_lr"] == pytest.approx(2e-3 * (2 * 2) / 8)
    assert optimizer["state"][0]["step"] == 2


def test_tensorboard_gets_the_losses(run):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    (events,) = run.rglob("events.out.tfevents.*")
    steps = EventAccumulator(str(events)).Reload().Scalars("loss_dice")
    assert [each.step for each in steps] == [1, 2, 3]


def test_pseudo_labels_in_a_second_folder_change_training_alone(tmp_path):
    original, extra = write_psg(tmp_path / "psg"), tmp_path / "psg-pseudo"
    labels = json.loads((original / "psg.json").read_text())
    for image in labels["data"]:
        image["relations"].append([1, 3, 0])
    extra.mkdir()
    (extra / "psg.json").write_text(json.dumps(labels))
    (extra / "coco").symlink_to("../psg/coco")
    roots = {"train_dataloader.dataset.data_root": str(extra)}
    cfg = load_config("dsgg_r50_psg", roots | {"test_dataloader.dataset.data_root": str(original)})
    train, test = (DATASETS.build(cfg[f"{s}_dataloader"].dataset) for s in ("train", "test"))
    assert [len(each.annotations[0].relations) for each in (train, test)] == [5, 4]
    assert len(train[0]["data_samples"].gt_instances.masks)


def test_scenes_with_stuff_keep_their_shapes_and_cover_every_pixel_once(tmp_path):
    for stuff in False, True:
        write_scenes(tmp_path / str(stuff), train=10, val=0, test=0, stuff=stuff)
    both = (formats.read(tmp_path / name, "train") for name in ("False", "True"))
    for plain, panoptic in zip(*both, strict=True):
        count = len(plain.entities)
        assert panoptic.entities[:count] == plain.entities
        assert [entity.label for entity in panoptic.entities[count:]] == ["sky", "ground"]
        assert panoptic.relations[:-count] == plain.relations
        assert all(relation.object >= count for relation in panoptic.relations[-count:])
        assert (np.sum([masks.decode(e.mask, 128, 128) for e in panoptic.entities], 0) == 1).all()


def test_sync_bn_is_refused_where_it_would_apply_a_folded_norm_twice(tmp_path):
    cfg = tiny_config(tmp_path, sync_bn="torch")
    cfg.model = tiny_model()
    with pytest.raises(InputError, match="sync_bn would replace frozen batch norms"):
        train(cfg)


def test_training_works_after_other_code_has_set_mmdets_scope(tmp_path):
    with DefaultScope.overwrite_default_scope("mmdet"):
        assert train(tiny_config(tmp_path))["images"] == 4
