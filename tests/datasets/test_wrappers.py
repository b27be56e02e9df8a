"""MMEngine's and mmdet's dataset wrappers, samplers and batch samplers."""

import json
from copy import deepcopy
from types import SimpleNamespace

import pytest
import torch
from mmengine.registry import DefaultScope
from mmengine.runner import Runner
from msgspec.structs import replace

from mmsgg.cli import main
from mmsgg.config.loading import load_config
from mmsgg.datasets import BiLevelSampler, SceneGraphDataset
from mmsgg.datasets.synthetic.dataset import write_scenes
from mmsgg.engine import ResumableTrainLoop, runs
from mmsgg.engine.training import train
from mmsgg.errors import InputError
from mmsgg.graph import Relation, Vocabulary, write_annotations
from mmsgg.modelfile.loading import read_model
from mmsgg.registry import DATA_SAMPLERS, DATASETS
from tests.helpers import native_layouts as layouts
from tests.helpers.tiny import tiny_config

PIPELINE = [
    {"type": "LoadPicture"},
    {"type": "LoadSceneGraph"},
    {"type": "SceneGraphCrop", "crop_size": (80, 80)},
    {"type": "PackSceneGraph"},
]
# The arguments of each stock component that works. It gets a ConcatDataset of two parts.
WORKING = {
    "DefaultSampler": {},
    "InfiniteSampler": {},
    "ClassAwareSampler": {},
    "MultiSourceSampler": {"batch_size": 2, "source_ratio": [1, 1]},
    "MultiDataSampler": {"dataset_ratio": [1, 2]},
    "CustomSampleSizeSampler": {"dataset_size": [-1, 2]},
    "AspectRatioBatchSampler": {"drop_last": True},
    "RepeatDataset": {"times": 2},
    "ClassBalancedDataset": {"oversample_thr": 2},
    "ConcatDataset": {},
}


def stock_names():
    names = set()
    for ours in DATA_SAMPLERS, DATASETS:
        for registry in ours.parent, ours.root:
            registry.import_from_location()
            names |= {
                name
                for name, kind in registry.module_dict.items()
                if ours is DATA_SAMPLERS or "wrapper" in kind.__module__
            }
    return sorted(names)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Six training images, of which the first three are upright and state no size."""
    folder, graphs = layouts.write_own(tmp_path_factory.mktemp("own")), layouts.scenes("train")
    for graph in graphs[:3]:
        layouts.paint(replace(graph, height=200), folder / "images" / graph.file_name)
        graph.width = graph.height = None
    write_annotations(folder / "train.json", layouts.VOCABULARY, graphs)
    return folder


def plain(folder, **options):
    return {"type": "SceneGraphDataset", "data_root": str(folder), "pipeline": PIPELINE, **options}


def config_with(name, folder):
    cfg, part = tiny_config(), {"type": name, **WORKING.get(name, {})}
    runs.use_data(cfg, folder)
    both = {"type": "ConcatDataset", "datasets": [plain(folder, indices=n) for n in (3, -3)]}
    cfg.train_dataloader.dataset, cfg.train_dataloader.batch_size = both, 2
    if name.endswith("Sampler"):
        cfg.train_dataloader["batch_sampler" if "Batch" in name else "sampler"] = part
    elif name != "ConcatDataset":
        cfg.train_dataloader.dataset = part | {"dataset": both}
    return cfg


def batches(loader, start=0, epochs=3):
    """The ids and pixels that the training loop hands to the model, from step `start` on."""
    with DefaultScope.overwrite_default_scope("mmsgg"):
        built = Runner.build_dataloader(deepcopy(loader), seed=1)
    runner = SimpleNamespace(
        seed=1, model=torch.nn.Module(), visualizer=SimpleNamespace(), val_loop=None
    )
    runner.call_hook = lambda *_, **__: None
    loop, seen = ResumableTrainLoop(runner, built, epochs), []

    def step(_, batch):
        pixels = [int(each.sum()) for each in batch["inputs"]]
        seen.append(([sample.img_id for sample in batch["data_samples"]], pixels))
        loop._iter += 1

    loop.run_iter, loop._iter, loop._epoch = step, start, start // len(built)
    loop.run()
    assert len(seen) == epochs * len(built) - start and loop.epoch == epochs
    return seen


@pytest.mark.parametrize("name", stock_names())
def test_each_stock_part_resumes_exactly_or_is_refused_with_a_reason(name, folder):
    cfg = config_with(name, folder)
    if name not in WORKING:
        with pytest.raises(InputError, match=f"train_dataloader cannot use {name}: \\w"):
            train(cfg)
        return
    loader = runs.with_checked_data(cfg).train_dataloader
    whole = batches(loader)
    steps = len(whole) // 3
    assert whole[:steps] != whole[steps : 2 * steps]
    assert len({key for keys, _ in whole for key in keys}) == 6
    for start in 1, steps, 2 * steps + 1:
        assert batches(loader, start) == whole[start:]


@pytest.mark.parametrize(
    ("stage", "change", "reason"),
    [
        ("val", {"sampler": {"type": "InfiniteSampler"}}, "each image once"),
        ("test", {"dataset": {"type": "RepeatDataset", "dataset": {}}}, "each image once"),
        ("train", {"dataset": {"type": "mmdet.ConcatDataset", "datasets": []}}, "without 'mmdet'"),
        ("train", {"sampler": {"type": "MultiDataSampler"}}, "parts of a ConcatDataset"),
    ],
)
def test_a_part_in_the_wrong_place_is_refused(stage, change, reason):
    cfg = tiny_config()
    cfg[f"{stage}_dataloader"] = {**cfg[f"{stage}_dataloader"], **change}
    with pytest.raises(InputError, match=reason):
        runs.with_checked_data(cfg)


@pytest.mark.parametrize("name", ["dsgg_r50_vg", "dsgg_r50_psg", "sgtr_r101_oiv6", "sgtr_r101_gqa"])
def test_benchmark_configs_group_by_aspect_ratio(name, folder):
    loader = load_config(name).train_dataloader
    loader.update(dataset=None, batch_size=3, num_workers=0, persistent_workers=False)
    loader.dataset = plain(folder)
    assert {"".join(sorted(keys)) for keys, _ in batches(loader)} == {"234", "567"}


@pytest.mark.parametrize(("indices", "kept"), [(2, "23"), (-2, "67"), ([4, 0, -1], "627")])
def test_indices_mean_what_they_do_in_mmengine(indices, kept, folder):
    whole = DATASETS.build(plain(folder))
    for part in DATASETS.build(plain(folder, indices=indices)), whole.get_subset(indices):
        assert "".join(part[i]["data_samples"].img_id for i in range(len(part))) == kept
        heights = [part.get_data_info(i)["height"] for i in range(len(part))]
        assert heights == [200 if key < "5" else 96 for key in kept]
    assert len(whole) == 6


@pytest.mark.parametrize("indices", [[6], 0.5, "8", 0])
def test_wrong_indices_are_refused(indices, folder):
    with pytest.raises(InputError, match=r"indices|no images"):
        SceneGraphDataset(folder, indices=indices)


def test_training_on_the_first_eight_images_of_32(tmp_path):
    write_scenes(tmp_path / "data", train=32, val=2, test=1)
    options = ["train_dataloader.dataset.indices=8", "train_dataloader.batch_size=4"]
    places = ["--data", str(tmp_path / "data"), "--work-dir", str(tmp_path / "run")]
    assert main(["train", "dsgg_tiny_shapes", *places, "--smoke", "--cfg-options", *options]) == 0
    images = json.loads((tmp_path / "data/train.json").read_text())["images"]
    counts = read_model(tmp_path / "run/model.safetensors").predicate_counts
    assert sum(counts) == sum(len(image["relations"]) for image in images[:8])


def test_concatenated_class_lists_are_joined_by_name(folder, tmp_path):
    graph = layouts.scene(12)
    graph.relations = [Relation(0, 1, "eats"), Relation(1, 2, "on")]
    layouts.paint(graph, tmp_path / graph.file_name)
    names = Vocabulary(layouts.CLASSES[::-1], ("eats", "on"))
    write_annotations(tmp_path / "test.json", names, [graph])
    twice = {"type": "RepeatDataset", "times": 2, "dataset": plain(tmp_path, split="test")}
    twice["dataset"]["pipeline"] = PIPELINE[:2] + PIPELINE[3:]
    both = DATASETS.build({"type": "ConcatDataset", "datasets": [twice, plain(folder)]})
    assert both.vocabulary.predicates == ("eats", "on", "near", *layouts.PREDICATES[2:])
    assert both.predicate_counts().tolist() == [1, 7, 6, 6, 6]
    assert both[1]["data_samples"].gt_relations.labels.tolist() == [0, 1]
    assert both.seen_triplets()["cup", "eats", "dog"] == 1
    # "eats" is 2 of the 28 relations of an epoch, so its factor is 2. The others' round to 1.
    sampler = BiLevelSampler(both, threshold=4 * 2 / 28, drop_rate=2, seed=0)
    assert sampler.repeats.tolist() == [2, 2, 1, 1, 1, 1, 1, 1]
    assert both[next(d for d in sampler if d.image == 1)]["data_samples"].gt_relations.ignored[1]


def test_concatenated_test_sets_must_not_share_an_id(folder):
    parts = [plain(folder, split="val", test_mode=True, pipeline=())] * 2
    with pytest.raises(InputError, match="two of its images have the id '1'"):
        DATASETS.build({"type": "ConcatDataset", "datasets": parts})


def test_commands_see_through_wrappers_and_resume_exactly(tmp_path):
    write_scenes(tmp_path / "data", train=8, val=2, test=1)
    (tmp_path / "mine.py").write_text(
        """_base_ = "dsgg_tiny_shapes"
scenes = dict(_base_.train_dataloader.dataset, holdout=0.25)
train_dataloader = dict(
    batch_size=4,
    batch_sampler=dict(type="AspectRatioBatchSampler"),
    dataset=dict(_delete_=True, type="RepeatDataset", times=2, dataset=scenes),
)
held = [_base_.val_dataloader.dataset, _base_.test_dataloader.dataset]
val_dataloader = dict(dataset=dict(_delete_=True, type="ConcatDataset", datasets=held))
test_dataloader = dict(dataset=dict(_delete_=True, type="ConcatDataset", datasets=held[1:]))
default_hooks = dict(checkpoint=dict(iter_interval=2))
"""
    )

    def run(command, name, *more):
        places = ["--data", str(tmp_path / "data"), "--work-dir", str(tmp_path / name)]
        assert main([command, str(tmp_path / "mine.py"), *more, *places]) == 0
        return json.loads(next((tmp_path / name).rglob("metrics.json")).read_text())

    result = run("train", "whole", "--smoke")
    assert (result["split"], result["images"]) == ("val+test", 3)
    run("train", "rest", "--smoke", "--resume", str(tmp_path / "whole/iter_2.pth"))
    models = [tmp_path / name / "model.safetensors" for name in ("whole", "rest")]
    torch.testing.assert_close(*(read_model(model).weights for model in models), rtol=0, atol=0)
    assert run("test", "tested", str(models[0]), "--split", "val")["images"] == 2
