"""Trains the `Calibrator` on labelled photographs."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from PIL import Image, ImageOps
from rich.progress import track
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torchvision.transforms.functional import pil_to_tensor

from mmsgg.graph import SceneGraph
from mmsgg.inference.words.text import embed
from mmsgg.models import SceneGraphModel
from mmsgg.models.accelerate.precision import fast_mode
from mmsgg.models.layout.adapter import best_overlaps, hit_targets, survivors
from mmsgg.models.layout.calibrator import Calibrator
from mmsgg.models.layout.owl_vit import OwlViT, Patches

BATCH, DROPOUT, WEIGHT_DECAY = 4, 0.3, 0.7
ASKED = 128  # Of a long list, an example keeps the names that its photograph comes nearest to.
# A name gains up to this in its logit, as its count in the labels goes from rare to common.
COMMON_GAIN, RARE, COMMON = 0.5, 30, 3000
# A name with this count may be in every photograph, and any in the least share of them. It loses
# what it takes to keep its logit below FOUND in the rest. An unlisted name loses the USUAL amount.
EVERYWHERE, LEAST_SHARE, FOUND, USUAL_LOSS = 10_000, 0.005, -2.3, 0.8
SYNONYMS = 0.87  # The least cosine between two words for one thing.


class Task(NamedTuple):
    """A list of `names` to ask for, and each photograph's true graph, by its file's name.

    Attributes:
        columns: the position in `names` of each label that has one.
        repeats: how many times as often as others its examples are drawn.
    """

    names: Sequence[str]
    graphs: Mapping[str, SceneGraph]
    columns: Mapping[str, int]
    repeats: int = 1


class View(NamedTuple):
    """A photograph or its mirror image, with all of its `patches` in float16."""

    name: str
    size: tuple[int, int]
    mirrored: bool
    patches: Patches


class Example(NamedTuple):
    """The patches `kept` [N] of a view, the embedded names `asked` [C], and `targets` [N, C]."""

    view: View
    kept: Tensor
    names: Tensor
    asked: Tensor
    targets: Tensor


@torch.no_grad()
def read_views(model: SceneGraphModel, paths: Sequence[Path], cache: Path) -> Iterator[View]:
    """Encodes each photograph and its mirror image once, into the folder `cache`."""
    encoder, settings = model.detector.encoder, model.data_preprocessor
    for path in track(paths, "Encoding"):
        with Image.open(path) as image:
            if not (stored := cache / f"{path.name}.safetensors").exists():
                square = (encoder.image_size,) * 2
                resized = image.convert("RGB").resize(square, Image.Resampling.BILINEAR)
                both = torch.stack([*map(pil_to_tensor, (resized, ImageOps.mirror(resized)))])
                with fast_mode("cpu"):
                    tokens = encoder((both - settings.mean) / settings.std).tokens
                save_file({"tokens": tokens.half()}, stored)
        for mirrored, tokens in enumerate(load_file(stored)["tokens"].float().split(1)):
            patches = Patches(*(each.half() for each in encoder.patches(tokens)))
            yield View(path.name, image.size, bool(mirrored), patches)


def _patches(view: View, kept: Tensor | slice = slice(None)) -> Patches:
    return Patches(*(each[:, kept].float() for each in view.patches))


def name_traits(references: Tensor, counts: Tensor, views: Sequence[View]) -> Tensor:
    """The calibrator's `traits`, from the references' `counts` in labels and their best logits.

    No photograph is labelled with "harp", but a harp cannot be in a tenth of them.
    """
    peaks = torch.cat([_patches(v).logits(references).amax(1) for v in views if not v.mirrored])
    # "Television" is as common as "tv".
    things = (counts * (references @ references.T > SYNONYMS)).amax(1)
    rank = ((things / EVERYWHERE).clamp(LEAST_SHARE, 1) * (len(peaks) - 1)).round().long()
    excess = (peaks.sort(0, descending=True).values.gather(0, rank[None])[0] - FOUND).clamp(min=0)
    common = (things.clamp(RARE, COMMON) / RARE).log() / math.log(COMMON / RARE)
    frequencies = [(each + 10).log() / 3 - 1.5 for each in (things, counts)]
    usual = peaks.quantile(torch.tensor([0.5, 0.9, 0.99]), 0) + 3
    return torch.stack([COMMON_GAIN * common - excess + USUAL_LOSS, *frequencies, *usual], 1)


def examples(detector: OwlViT, views: Iterable[View], task: Task) -> Iterator[Example]:
    """One for each view, with the patches that prediction would keep."""
    assert detector.calibrator is not None
    names = torch.tensor(embed(tuple(task.names)))
    traits = detector.calibrator.traits[(names @ detector.calibrator.references.T).argmax(1)]
    for view in views:
        patches = _patches(view)
        logits = patches.logits(names)[0]
        kept = logits.amax(1).topk(detector.num_queries).indices
        nearness = logits.amax(0) + traits[:, 0] + 0.7 * traits[:, 2]
        asked = nearness.topk(min(ASKED, len(names))).indices
        true = [each for each in task.graphs[view.name].entities if each.label in task.columns]
        corners = torch.tensor([e.bbox for e in true]).view(-1, 4) / torch.tensor(2 * view.size)
        if view.mirrored:
            corners[:, [0, 2]] = 1 - corners[:, [2, 0]]
        labels = torch.tensor([task.columns[each.label] for each in true]).long()
        overlaps = best_overlaps(patches.corners[0, kept], corners, labels, len(names))
        example = Example(view, kept, names, asked, hit_targets(overlaps[:, asked]).half())
        yield from task.repeats * [example]


def train_calibrator(calibrator: Calibrator, data: Sequence[Example]) -> None:
    """The part that serves any name learns first and alone, since most have nothing else."""
    calibrator.rivalry.fill_(1)
    general = nn.ModuleList(
        [calibrator.named, calibrator.clues, calibrator.size, calibrator.change]
    )
    _fit(calibrator, general, data, epochs=0.16, lr=1e-2)
    _fit(calibrator, calibrator, data, epochs=1.8, lr=3e-3)
    calibrator.caution.fill_(1)


def _fit(
    calibrator: Calibrator, part: nn.Module, data: Sequence[Example], epochs: float, lr: float
) -> None:
    steps = int(epochs * len(data)) // BATCH + 20
    weights = [*part.requires_grad_().parameters()]
    small = [each for each in weights if each.numel() < 200]  # Too few to learn quirks.
    large = [each for each in weights if each.numel() >= 200]
    groups: list[dict] = [{"params": small, "weight_decay": 0}, {"params": large}]
    optimiser = torch.optim.AdamW(groups, lr, weight_decay=WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, lr, steps + 1, pct_start=0.1)
    for batch in track(torch.randint(len(data), (steps, BATCH)).tolist(), "Calibrating"):
        optimiser.zero_grad()
        for index in batch:
            (_loss(calibrator, data[index]) / (10 * BATCH)).backward()
        nn.utils.clip_grad_norm_(weights, 1.0)
        optimiser.step()
        schedule.step()
    part.requires_grad_(False)


def _loss(calibrator: Calibrator, example: Example) -> Tensor:
    patches = _patches(example.view, example.kept)
    patches = patches._replace(tokens=F.dropout(patches.tokens, DROPOUT))
    logits = calibrator(patches, example.names[example.asked])
    weights = survivors(logits.detach(), patches.corners)
    targets = example.targets[None].float()
    return F.binary_cross_entropy_with_logits(logits, targets, weights, reduction="sum")
