"""The seeded inputs on which the code of RelTR's and EGTR's authors was run, for the tests that
hold ours to its results. NumPy's old generator never changes."""

import re
import zlib

import numpy as np
import torch
from PIL import Image

from tests.helpers.tiny import sample


def seeded_weights(layout, seed=0):
    """Values for each (name, shape) that keep a deep network's outputs varied and in range."""
    return {name: torch.from_numpy(_values(name, shape, seed)) for name, shape in layout.items()}


def _values(name, shape, seed):
    # EGTR stores its one class layer and its one box network once for each decoder layer.
    shared = re.sub(r"(class_embed|bbox_embed)\.\d\.", r"\1.", name)
    rng = np.random.RandomState([seed, zlib.crc32(shared.encode())])
    if name.endswith("num_batches_tracked"):
        return np.array(7)
    values = rng.uniform(-1, 1, shape).astype(np.float32)
    if len(shape) == 1:
        is_scale = name.endswith(("weight", "running_var", "rel_dist"))
        return (1 + values / 2) * (0.3 if "bn3.weight" in name else 1) if is_scale else values / 10
    if re.search(r"(entity|triplet|so|level)_embed|position_embeddings|triplet_dist", name):
        return values * 2
    gain = 4 if "class_embed" in name else 2 if "backbone" in name else 1.5
    # Small updates keep the queries of a post-norm decoder apart.
    gain = 0.5 if re.search(r"out_proj|output_proj|linear2|fc2", name) else gain
    return values * np.float32(gain / np.sqrt(np.prod(shape[1:])))


def noise(seed, *shape):
    return torch.from_numpy(np.random.RandomState(seed).standard_normal(shape)).float()


def small_samples():
    """Two images' labels, on which the authors' losses were computed."""
    boxes = torch.tensor([[10, 5, 50, 25], [40, 10, 90, 45], [5, 30, 35, 48], [60, 2, 80, 12.0]])
    first = sample("a", 4, [(0, 1, 3), (1, 2, 0), (1, 2, 2), (1, 2, 2)], shape=(50, 100))
    second = sample("b", 2, [(1, 0, 1)], shape=(50, 100))
    first.gt_instances.set_data({"bboxes": boxes, "labels": torch.tensor([0, 1, 2, 1])})
    second.gt_instances.set_data({"bboxes": boxes[1:3], "labels": torch.tensor([2, 0])})
    return [first, second]


def write_image(path):
    """Random blocks, at a size for which DETR's resize and mmcv's differ by a pixel."""
    blocks = np.random.RandomState(0).randint(256, size=(12, 16, 3)).astype(np.uint8)
    Image.fromarray(blocks.repeat(10, 0).repeat(10, 1)).save(path)
    return path
