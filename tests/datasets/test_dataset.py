import random
from collections import Counter
from itertools import chain
from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine import Config
from PIL import Image
from torch.utils.data import BatchSampler, DataLoader

from mmsgg.datasets import (
    BiLevelSampler,
    ClassBalancedSampler,
    SceneGraphDataset,
    SeededSampler,
    build_pipeline,
    samplers,
)
from mmsgg.errors import InputError
from mmsgg.formats import Filters
from mmsgg.formats.source import Source
from mmsgg.graph import Relation, write_annotations
from mmsgg.registry import DATASETS
from tests.helpers import native_layouts as layouts

LOAD, PACK = [{"type": "LoadPicture"}, {"type": "LoadSceneGraph"}], [{"type": "PackSceneGraph"}]
HALVE = [*LOAD, {"type": "Resize", "scale": (64, 48), "keep_ratio": True}, *PACK]
RANDOM = [
    *LOAD,
    {"type": "SceneGraphFlip"},
    {"type": "SceneGraphCrop", "crop_size": (90, 70)},
    *PACK,
]
SAMPLERS = [SeededSampler, BiLevelSampler, ClassBalancedSampler]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return layouts.write_own(tmp_path_factory.mktemp("own"))


@pytest.fixture(scope="module")
def long_tail(tmp_path_factory):
    """Fifty images with "near" twice, of which the first also has "on": 1 relation in 101."""
    folder, graphs = tmp_path_factory.mktemp("tail"), [layouts.scene(1) for _ in range(50)]
    for i, graph in enumerate(graphs):
        graph.image_id, graph.relations = i, [Relation(0, 1, "near"), Relation(1, 2, "near")]
    graphs[0].relations.append(Relation(2, 3, "on"))
    layouts.paint(graphs[0], folder / "images/1.jpg")
    write_annotations(folder / "test.json", layouts.VOCABULARY, graphs)
    return SceneGraphDataset(folder, "test", LOAD + PACK)


def fingerprint(packed):
    sample = packed["data_samples"]
    relations = [values.tolist() for values in sample.gt_relations.values()]
    return sample.img_id, sample.gt_instances.bboxes.tolist(), sorted(map(str, relations))


def test_a_test_sample_has_input_pixel_boxes_and_the_untouched_record(folder):
    packed = SceneGraphDataset(folder, "val", HALVE, test_mode=True)[0]
    sample, scene = packed["data_samples"], layouts.scene(1)
    assert (sample.gt_graph, sample.img_id) == (scene, "1")
    assert (sample.ori_shape, sample.img_shape, sample.scale_factor) == (
        (96, 128),
        (48, 64),
        (0.5, 0.5),
    )
    assert (sample.gt_instances.bboxes * 2).tolist() == [list(e.bbox) for e in scene.entities]
    assert sample.gt_relations.pairs.tolist() == [[0, 1], [0, 1], [2, 1], [3, 2]]
    assert np.allclose(packed["inputs"][:, 25, 50], layouts.COLOURS["cup"], atol=4)


@pytest.mark.parametrize("pipeline", [RANDOM, HALVE[:3] + HALVE[2:]])
def test_a_test_pipeline_that_would_misplace_predictions_is_refused(pipeline, folder):
    with pytest.raises(InputError, match="may resize once"):
        SceneGraphDataset(folder, "val", pipeline, test_mode=True)


def test_detrs_resize_rounds_down_moves_the_boxes_and_counts_as_a_resize(folder):
    resize = {"type": "DETRResize", "scale": (200, 50)}
    sample = SceneGraphDataset(folder, "val", [*LOAD, resize, *PACK])[0]["data_samples"]
    assert sample.img_shape == (50, 66)  # mmdet would round 66.7 up.
    assert np.allclose(sample.gt_instances.bboxes[3], [0, 0, 120 * 66 / 128, 20 * 50 / 96])
    with pytest.raises(InputError, match="may resize once"):
        SceneGraphDataset(folder, "val", [*LOAD, resize, *HALVE[2:]], test_mode=True)


def test_the_same_pipeline_serves_a_bare_array():
    packed = build_pipeline(HALVE)({"img": np.zeros((96, 128, 3), np.uint8), "img_id": "x"})
    assert packed["inputs"].shape == (3, 48, 64) and "gt_instances" not in packed["data_samples"]


def test_labels_map_by_name_into_a_given_vocabulary(folder):
    names = {"entities": ["extra", *layouts.CLASSES], "predicates": layouts.PREDICATES[::-1]}
    dataset = SceneGraphDataset(folder, "val", HALVE, vocabulary=names)
    sample = dataset[0]["data_samples"]
    assert sample.gt_instances.labels.tolist() == [2, 3, 1, 4]
    assert sample.gt_relations.labels.tolist() == [3, 1, 0, 2]
    assert ("sky", "on", "cup") in dataset.seen_triplets() and len(dataset.seen_triplets()) == 4
    with pytest.raises(InputError, match=r"image '1'.*'on' is not in the model's vocabulary"):
        SceneGraphDataset(folder, "val", vocabulary=names | {"predicates": ["near"]})


def test_a_missing_picture_is_named_before_training(tmp_path):
    (layouts.write_own(tmp_path) / "images/5.jpg").unlink()
    with pytest.raises(InputError, match=r"image '5': the picture .*5\.jpg is missing"):
        SceneGraphDataset(tmp_path, "train", HALVE)


def test_labels_belong_to_the_upright_picture(tmp_path):
    path, exif = layouts.write_own(tmp_path) / "images/1.jpg", Image.Exif()
    upright, exif[0x0112] = Image.open(path).copy(), 6
    dataset = SceneGraphDataset(tmp_path, "val", HALVE)
    upright.rotate(90, expand=True).save(path, exif=exif, quality=95)
    assert np.allclose(dataset[0]["inputs"][:, 25, 50], layouts.COLOURS["cup"], atol=6)
    upright.save(path, exif=exif)
    with pytest.raises(InputError, match=r"1\.jpg.*128x96, but the picture is 96x128.*EXIF"):
        dataset[0]


def test_one_predicate_per_pair_draws_each_and_only_in_training(folder):
    dataset = SceneGraphDataset(folder, "train", HALVE, one_predicate_per_pair=True)
    samples = [dataset[draw]["data_samples"] for draw in SeededSampler(dataset, seed=1)]
    assert {tuple(s.gt_relations.labels.tolist()) for s in samples} == {(0, 3, 1), (2, 3, 1)}
    with pytest.raises(InputError, match="for training"):
        SceneGraphDataset(folder, "val", test_mode=True, one_predicate_per_pair=True)


def test_workers_change_nothing_and_the_main_generators_stay_put(folder):
    dataset = SceneGraphDataset(folder, "train", RANDOM)

    def passes(**options):
        sampler = SeededSampler(dataset, seed=3)
        batches = samplers.EpochBatches(BatchSampler(sampler, 2, False), seed=3)
        loader = DataLoader(dataset, batch_sampler=batches, collate_fn=list, **options)
        for batches.step in 5, 0, 3:
            yield list(map(fingerprint, chain(*loader)))

    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    before = states()
    resumed, first, second = passes(generator=torch.Generator())
    assert states() == before
    assert resumed == second[4:] and sorted(first) != sorted(second)
    assert list(passes(num_workers=2, persistent_workers=True)) == [resumed, first, second]


@pytest.mark.parametrize("kind", SAMPLERS)
@pytest.mark.parametrize("round_up", [False, True])
def test_ranks_share_out_the_draws_of_one_process(kind, round_up, long_tail, monkeypatch):
    whole = list(kind(long_tail, seed=5))
    for rank in range(3):
        monkeypatch.setattr(samplers, "get_dist_info", lambda rank=rank: (rank, 3))
        sampler = kind(long_tail, seed=5, round_up=round_up)
        share = (whole + whole[: -len(whole) % 3 * round_up])[rank::3]
        assert (list(sampler), len(sampler)) == (share, len(share))
        sampler.set_epoch(1)
        assert list(sampler) != share and len(list(sampler)) == len(share)


def test_bi_level_repeats_the_rare_image_and_ignores_its_common_relations(long_tail):
    # "on" has the factor sqrt(threshold / (1 / 101)) = 10, and "near" has 1.
    sampler = BiLevelSampler(long_tail, threshold=100 / 101, drop_rate=0.5, seed=0)
    assert Counter(draw.image for draw in sampler) == {0: 10} | dict.fromkeys(range(1, 50), 1)
    assert not any(any(draw.ignore_rates) for draw in sampler if draw.image)
    ignored = []
    for epoch in range(15):
        sampler.set_epoch(epoch)
        samples = [long_tail[draw]["data_samples"] for draw in sampler if draw.image == 0]
        assert all(sample.gt_relations.labels.tolist() == [0, 0, 1] for sample in samples)
        ignored += [sample.gt_relations.ignored.tolist() for sample in samples]
    assert np.allclose(np.mean(ignored, 0), [0.45, 0.45, 0], atol=[0.12, 0.12, 0])


def test_class_balance_gives_each_predicate_half_of_the_draws(long_tail):
    sampler = ClassBalancedSampler(long_tail, seed=0)
    assert np.allclose(sampler.chances, [0.51] + [0.01] * 49)
    assert 15 < sum(draw.image == 0 for draw in sampler) < 36


@pytest.mark.parametrize(("name", "relations"), [("vg", 4), ("psg", 4), ("oiv6", 4), ("gqa", 2)])
def test_each_base_config_loads_its_native_layout(name, relations, tmp_path):
    getattr(layouts, "write_vg150" if name == "vg" else f"write_{name}")(tmp_path)
    config = Config.fromfile(Path(__file__).parents[2] / f"configs/_base_/datasets/{name}.py")
    train, test = (
        DATASETS.build(loader.dataset | {"data_root": tmp_path})
        for loader in (config.train_dataloader, config.test_dataloader)
    )
    assert train.predicate_counts().sum() == 6 * relations
    # `mmsgg evaluate` must score the labels that `mmsgg test` scores.
    for split in ("train", "test"):
        ours = Source(tmp_path).benchmark_filters(split)
        assert Filters.of(config[f"{split}_dataloader"].dataset.filters) == ours
    for draw in SeededSampler(train, seed=0):
        sample = train[draw]["data_samples"]
        assert 480 <= min(sample.img_shape) <= 800
        if name == "psg":
            assert sample.gt_instances.masks.masks.shape[1:] == sample.img_shape
    truth = test[0]["data_samples"].gt_graph
    assert len(truth.relations) == relations
    assert (truth.entities[0].mask is not None) == (name == "psg")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"entities": ["cup", "dogg", "man", "sky"]}, "label 'dog' .* did you mean 'dogg'"),
        ({"predicates": ["neer", *layouts.PREDICATES[1:]]}, "'near' .* did you mean 'neer'"),
        ({"entities": ["cup", *layouts.CLASSES]}, "'cup' more than once"),
        ({"stuff": ["skye"]}, "'skye' is not an entity class"),
        ({"stuff": "sky"}, "stuff must be a list of names"),
    ],
)
def test_a_mistaken_name_in_a_configs_vocabulary_is_named(folder, change, message):
    names = {"entities": layouts.CLASSES, "predicates": layouts.PREDICATES}
    with pytest.raises(InputError, match=message):
        SceneGraphDataset(folder, "train", vocabulary=names | change)


def test_a_missing_mask_is_named_before_training_unless_none_is_needed(folder, tmp_path):
    (layouts.write_psg(tmp_path) / "coco/panoptic_train2017/5.png").unlink()
    masked = [LOAD[0], {"type": "LoadSceneGraph", "with_mask": True}, *PACK]
    with pytest.raises(InputError, match=r"image '5': the panoptic PNG .*5\.png is missing"):
        SceneGraphDataset(tmp_path, "train", masked)
    with pytest.raises(InputError, match="image '2': entity 0: it has no mask"):
        SceneGraphDataset(folder, "train", masked)
    assert SceneGraphDataset(tmp_path, "train", HALVE)[3]["data_samples"].img_id == "5"


def test_resampling_reaches_neither_validation_nor_the_folder(tmp_path):
    files = sorted(layouts.write_own(tmp_path).rglob("*"))
    train = SceneGraphDataset(tmp_path, "train", RANDOM, one_predicate_per_pair=True)
    assert len([train[draw] for draw in BiLevelSampler(train, threshold=2, seed=0)]) > len(train)
    for _ in range(2):
        val = SceneGraphDataset(tmp_path, "val", HALVE, test_mode=True)
        assert val[0]["data_samples"].gt_graph == layouts.scene(1)
    assert list(train.annotations) == layouts.scenes("train")
    assert sorted(tmp_path.rglob("*")) == files
