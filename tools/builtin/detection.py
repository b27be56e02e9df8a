"""Trains the `Calibrator` on labelled photographs."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from PIL import Image
from rich.progress import track
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torchvision.transforms.functional import pil_to_tensor

from mmsgg.graph import Annotations
from mmsgg.inference.words.text import embed
from mmsgg.models import SceneGraphModel
from mmsgg.models.accelerate.precision import fast_mode
from mmsgg.models.layout.adapter import best_overlaps, hit_targets, survivors
from mmsgg.models.layout.calibrator import Calibrator, clues
from mmsgg.models.layout.owl_vit import Patches

BATCH, DROPOUT = 8, 0.3
# A name gains up to this in its logit, as its count in the labels goes from rare to common.
COMMON_GAIN, RARE, COMMON = 0.5, 30, 3000
# A name with this count may be in every photograph, and any in the least share of them. It loses
# what it takes to keep its logit below FOUND in the rest. An unlisted name loses the USUAL amount.
EVERYWHERE, LEAST_SHARE, FOUND, USUAL_LOSS = 10_000, 0.005, -2.3, 0.8
SYNONYMS = 0.87  # The least cosine between two words for one thing.
# Of what the patches teach, the rest is the quirks of a few hundred photographs.
PARTICULAR_SHARE = 0.8


class Photographs(NamedTuple):
    """Each photograph's best `patches`, their `targets`, and each reference's highest logit."""

    patches: Patches
    targets: Tensor
    peaks: Tensor


def name_calibrator(
    calibrator: Calibrator, anchors: tuple[str, ...], references: list[str]
) -> None:
    """Gives the calibrator its names."""
    calibrator.anchors.copy_(torch.tensor(embed(anchors)))
    calibrator.references.copy_(torch.tensor(embed(tuple(references))))


@torch.no_grad()
def read_photographs(model: SceneGraphModel, labels: Annotations, cache: Path) -> Photographs:
    """Encodes each photograph once, into the folder `cache`."""
    detector, names, rows = model.detector, labels.vocabulary.entities, []
    for index in track(range(len(labels)), "Encoding"):
        path, entities = labels.picture_path(index), labels.graph(index).entities
        with Image.open(path) as image:
            size = torch.tensor(2 * image.size)
            if not (stored := cache / f"{path.name}.safetensors").exists():
                save_file({"tokens": _tokens(model, image).half()}, stored)
        patches: Patches = detector.encoder.patches(load_file(stored)["tokens"].float())
        peaks = patches.logits(detector.calibrator.references).amax(1)
        patches = patches.best(detector.calibrator.anchors, detector.num_queries)
        true = torch.tensor([entity.bbox for entity in entities]).view(-1, 4) / size
        classes = torch.tensor([names.index(entity.label) for entity in entities]).long()
        targets = hit_targets(best_overlaps(patches.corners[0], true, classes, len(names)))
        rows.append((*patches, targets[None], peaks))
    *parts, targets, peaks = map(torch.cat, zip(*rows, strict=True))
    return Photographs(Patches(*parts), targets, peaks)


def _tokens(model: SceneGraphModel, image: Image.Image) -> Tensor:
    encoder, settings = model.detector.encoder, model.data_preprocessor
    resized = image.convert("RGB").resize((encoder.image_size,) * 2, Image.Resampling.BILINEAR)
    with fast_mode("cpu"):
        return encoder.tokens(((pil_to_tensor(resized) - settings.mean) / settings.std)[None])


def name_gains(peaks: Tensor, counts: Tensor) -> Tensor:
    """What to add to each reference's logit, from its `counts` in the labels and its `peaks`.

    No photograph is labelled with "harp", but a harp cannot be in a tenth of them.
    """
    share = (counts / EVERYWHERE).clamp(LEAST_SHARE, 1)
    rank = (share * (len(peaks) - 1)).round().long()
    excess = (peaks.sort(0, descending=True).values.gather(0, rank[None])[0] - FOUND).clamp(min=0)
    common = (counts.clamp(RARE, COMMON) / RARE).log() / math.log(COMMON / RARE)
    return COMMON_GAIN * common - excess + USUAL_LOSS


def train_calibrator(calibrator: Calibrator, data: Photographs, counts: Tensor) -> None:
    """The general part learns first and alone, since most names have nothing else."""
    # "Television" is as common as "tv".
    counts = (counts * (calibrator.references @ calibrator.references.T > SYNONYMS)).amax(1)
    calibrator.gains.copy_(name_gains(data.peaks, counts))
    tokens, corners = data.patches[:2]
    batches = map(Patches._make, zip(*(each.split(BATCH) for each in data.patches), strict=True))
    anchors = calibrator.anchors
    seen = torch.cat([clues(b.corners, *calibrator.levelled(b, anchors)) for b in batches])
    shares = calibrator.shares(anchors)

    def general(batch: Tensor) -> Tensor:
        return calibrator.general(corners[batch], seen[batch])

    _fit([calibrator.clues, calibrator.size, calibrator.change], general, data, 4, 1e-2, 0.0)
    base = torch.cat([general(batch) for batch in torch.arange(len(seen)).split(BATCH)])

    def both(batch: Tensor) -> Tensor:
        dropped = F.dropout(tokens[batch], DROPOUT)
        return base[batch] + calibrator.particular(dropped, corners[batch]) @ shares.T

    outputs = [calibrator.shared, calibrator.classes]
    _fit([calibrator.appearance, calibrator.place, *outputs], both, data, 6, 2e-3, 0.05)
    for weight in nn.ModuleList(outputs).parameters():
        weight.mul_(PARTICULAR_SHARE)
    calibrator.caution.fill_(1)


def _fit(
    layers: list[nn.Linear],
    logits_of: Callable[[Tensor], Tensor],
    data: Photographs,
    epochs: int,
    lr: float,
    weight_decay: float,
) -> None:
    module, steps = nn.ModuleList(layers).requires_grad_(), epochs * len(data.targets) // BATCH + 20
    optimiser = torch.optim.AdamW(module.parameters(), lr, weight_decay=weight_decay)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, lr, steps + 1, pct_start=0.1)
    for batch in torch.randint(len(data.targets), (steps, BATCH)):
        logits = logits_of(batch)
        weights = survivors(logits.detach(), data.patches.corners[batch])
        loss = F.binary_cross_entropy_with_logits(
            logits, data.targets[batch], weights, reduction="sum"
        )
        optimiser.zero_grad()
        (loss / (10 * BATCH)).backward()
        nn.utils.clip_grad_norm_(module.parameters(), 1.0)
        optimiser.step()
        schedule.step()
    module.requires_grad_(False)
