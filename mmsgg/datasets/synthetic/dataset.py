"""The built-in scenes as a data set folder, and the dataset that writes one on first use."""

import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mmsgg.datasets.dataset import SceneGraphDataset
from mmsgg.datasets.synthetic.scenes import VOCABULARY, generate_scene
from mmsgg.datasets.synthetic.stuff import PANOPTIC_VOCABULARY, add_stuff
from mmsgg.graph import write_annotations
from mmsgg.hub import cache_folder
from mmsgg.registry import DATASETS

SPLITS = ("train", "val", "test")
SIZES = (4000, 200, 200)
# Raise it with any change to what a seed generates, so that stored scenes are not reused.
SCENES_VERSION = 1


def write_scenes(
    folder: Path,
    train: int,
    val: int,
    test: int,
    seed: int = 0,
    stuff: bool = False,
    look_alike: bool = False,
) -> None:
    """Writes a data set in our own format. A scene depends only on (seed, split, index)."""
    vocabulary = PANOPTIC_VOCABULARY if stuff else VOCABULARY
    (folder / "images").mkdir(parents=True, exist_ok=True)
    for number, (split, count) in enumerate(zip(SPLITS, (train, val, test), strict=True)):
        graphs = []
        for index in range(count):
            rng = np.random.default_rng([seed, number, index])
            picture, graph = generate_scene(rng, f"{split}_{index:05}", look_alike)
            if stuff:
                add_stuff(rng, picture, graph)
            Image.fromarray(picture).save(
                folder / "images" / f"{graph.file_name}", compress_level=1
            )
            graphs.append(graph)
        write_annotations(folder / f"{split}.json", vocabulary, graphs)


def cached_scenes(
    train: int, val: int, test: int, seed: int = 0, stuff: bool = False, look_alike: bool = False
) -> Path:
    """The folder of these scenes in the user's cache, written if it is not there."""
    cache = cache_folder()
    kind = "-stuff" * stuff + "-look-alike" * look_alike
    folder = cache / f"scenes-v{SCENES_VERSION}-{train}-{val}-{test}-{seed}{kind}"
    if not folder.is_dir():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            write_scenes(Path(scratch, "scenes"), train, val, test, seed, stuff, look_alike)
            with suppress(OSError):  # Another process finished the same scenes first.
                Path(scratch, "scenes").rename(folder)
    return folder


@DATASETS.register_module()
class ScenesDataset(SceneGraphDataset):
    """The built-in scenes, `sizes` of them in train, val and test, unless `data_root` is given.

    `stuff` puts a sky and a ground behind the same shapes, for panoptic models. With
    `look_alike`, all shapes of a scene have one class, so that only their places tell them apart.
    """

    def __init__(
        self,
        data_root: str | None = None,
        sizes: tuple[int, int, int] = SIZES,
        scene_seed: int = 0,
        stuff: bool = False,
        look_alike: bool = False,
        **kwargs: Any,
    ) -> None:
        data_root = data_root or str(cached_scenes(*sizes, scene_seed, stuff, look_alike))
        super().__init__(data_root=data_root, **kwargs)
