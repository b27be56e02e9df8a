"""Predictions beside their ground truth, during validation and testing."""

from pathlib import Path
from typing import Any

import numpy as np
from mmengine.dist import is_main_process
from mmengine.hooks import Hook
from mmengine.visualization import Visualizer
from PIL import Image

from mmsgg.datasets.dataset import vocabulary_of
from mmsgg.engine.graphs import to_graph
from mmsgg.engine.hooks.labels import bare_model, graph_metrics
from mmsgg.errors import InputError
from mmsgg.formats.pictures import read_picture
from mmsgg.graph import Vocabulary
from mmsgg.registry import HOOKS, VISUALIZERS
from mmsgg.report.gallery import DRAWN_K, draw_comparison
from mmsgg.visualization import draw_graph
from mmsgg.visualization.saving import path_for, save_drawing

SENT_IMAGES = 8


@VISUALIZERS.register_module()
class SceneGraphVisualizer(Visualizer):
    """MMEngine's visualizer, drawing scene graphs.

    Args:
        k: the triplets that count for R@k are drawn, and decide what is a hit.
    """

    def __init__(self, name: str = "visualizer", k: int = DRAWN_K, **kwargs: Any) -> None:
        super().__init__(name, **kwargs)
        self.k = k

    def draw(
        self, image: np.ndarray, sample: Any, vocabulary: Vocabulary, protocol: str | None = "vg"
    ) -> Image.Image:
        """A model's output on its RGB image; with a protocol, above any ground truth."""
        graph, truth = to_graph(sample, vocabulary), sample.get("gt_graph")
        if truth is None or protocol is None:
            return draw_graph(image, graph, max_relations=self.k)
        return draw_comparison(image, graph, truth, protocol, self.k)

    def add_datasample(
        self,
        name: str,
        image: np.ndarray,
        data_sample: Any = None,
        draw_gt: bool = True,
        step: int = 0,
        protocol: str = "vg",
        **kwargs: Any,
    ) -> None:
        """Sends a drawing to the backends. `dataset_meta` must name the model's vocabulary."""
        if is_main_process():
            vocabulary = vocabulary_of(self.dataset_meta)
            drawing = self.draw(image, data_sample, vocabulary, protocol if draw_gt else None)
            self.add_image(_tag(name), np.array(drawing), step)


def _tag(name: str) -> str:
    """The local backend makes a file's name of it, unchecked."""
    return path_for(Path(), name.replace("/", "\\"), "").name


@HOOKS.register_module()
class DrawingHook(Hook):
    """Draws validation and test images, with hits and misses under the metric's protocol.

    Args:
        out_dir: a folder for the drawings, named after the images; those of a training run go in
            a folder for each validation. Without it they go to the visualizer's backends.
        limit: how many images each process draws. The default is all with `out_dir`, else 8.
    """

    def __init__(self, out_dir: str | Path | None = None, limit: int | None = None) -> None:
        self.out_dir = Path(out_dir) if out_dir else None
        self.limit = SENT_IMAGES if limit is None and not out_dir else limit
        self._drawn = 0

    def before_run(self, runner: Any) -> None:
        if self.out_dir and self.out_dir.exists() and not self.out_dir.is_dir():
            raise InputError(f"{self.out_dir} is a file, and drawings need a folder")
        own = isinstance(runner.visualizer, SceneGraphVisualizer)
        self._visualizer = runner.visualizer if own else SceneGraphVisualizer()

    def _before_epoch(self, runner: Any, mode: str = "train") -> None:
        self._drawn = 0

    def after_val_iter(self, runner: Any, batch_idx: int, data_batch: Any, outputs: Any) -> None:
        self._draw(runner, runner.val_loop, outputs, f"iter_{runner.iter}" if runner.iter else "")

    def after_test_iter(self, runner: Any, batch_idx: int, data_batch: Any, outputs: Any) -> None:
        self._draw(runner, runner.test_loop, outputs, "")

    def _draw(self, runner: Any, loop: Any, samples: list, subfolder: str) -> None:
        if not (self.out_dir or is_main_process()):  # Only the first process has backends.
            return
        vocabulary = bare_model(runner).vocabulary or loop.dataloader.dataset.vocabulary
        protocol = next((m.options.protocols[0].name for m in graph_metrics(loop)), "vg")
        for sample in samples[: None if self.limit is None else self.limit - self._drawn]:
            self._drawn += 1
            picture, key = read_picture(sample.img_path), str(sample.img_id)
            drawing = self._visualizer.draw(picture, sample, vocabulary, protocol)
            if self.out_dir:
                save_drawing(drawing, self.out_dir / subfolder, key)
            else:
                runner.visualizer.add_image(_tag(key), np.array(drawing), runner.iter)
