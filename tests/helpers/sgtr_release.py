"""The inputs behind tests/models/sgtr/official.json.gz, which has what SGTR's authors' code
(github.com/Scarecrow0/SGTR, commit 03bdd65) gave for them. NumPy's old generator never changes."""

import numpy as np
import torch

# Each image's (height, width), boxes, classes, and (subject, object, predicate).
LABELS = [
    (
        (96, 128),
        [[5, 8, 60, 90], [40, 20, 120, 70], [70, 50, 110, 94], [10, 5, 35, 30]],
        [77, 3, 20, 60],
        [[0, 1, 7], [0, 3, 19], [1, 2, 29], [2, 0, 4], [3, 3, 1]],
    ),
    ((120, 80), [[4, 10, 70, 110], [30, 60, 78, 100]], [12, 140], [[0, 1, 2], [1, 0, 21]]),
]


def seeded_weights(layout):
    """A state dict from each tensor's shape or, for a repeat, the name of its first copy."""
    random, weights = np.random.RandomState(0), {}
    for name, shape in layout.items():
        if isinstance(shape, str):
            weights[name] = weights[shape]
        else:
            noise = torch.from_numpy(random.uniform(-1.73, 1.73, shape)).float()
            weights[name] = _scaled(name, noise)
    return weights


def _scaled(name, noise):
    """Keeps the activations in range, and the queries from collapsing onto each other."""
    if name.endswith("running_var"):
        return 1 + 0.2 * noise.abs()
    if "norm" in name and name.endswith("weight"):
        return (1 + 0.1 * noise) * (0.25 if "conv3" in name else 1)
    if noise.dim() == 1:
        return 0.05 * noise
    if "query" in name and "embed" in name:
        return 2 * noise
    gains = {"stem": 0.02, "backbone": 1.6, "multihead_attn.in": 3, "self_attn.out": 0.1}
    gains |= {"linear2": 0.5, "bbox_embed": 1.4}
    gain = np.prod([gain for part, gain in gains.items() if part in name])
    # With rows that sum to 0, a layer ignores the mean that a ReLU gives all its inputs.
    return (noise - noise.mean(1, keepdim=True)) * gain / noise[0].numel() ** 0.5


def pixels(height, width):
    """An RGB image of random blocks."""
    blocks = np.random.RandomState(height).randint(256, size=(height // 20 + 1, width // 20 + 1, 3))
    return blocks.repeat(20, 0).repeat(20, 1)[:height, :width].astype(np.uint8)
