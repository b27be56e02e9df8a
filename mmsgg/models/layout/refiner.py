"""The part of `OwlViT` that learns a data set."""

import torch
from torch import Tensor, nn

# About where a fair match of a name lies. Calibration turns logits around it.
PIVOT = -3.0
UNKNOWN = -5.0  # True entities score this or less under a name that means nothing to OWL-ViT.


class Refiner(nn.Module):
    """What to add to the logits so that they say what the labels would. It starts at 0."""

    def __init__(self, width: int, embed_dims: int, num_classes: int, dropout: float) -> None:
        super().__init__()
        self.appearance = nn.Sequential(nn.Dropout(dropout), nn.Linear(width, embed_dims))
        self.place = nn.Linear(7, embed_dims, bias=False)
        self.hidden = nn.Sequential(
            nn.LayerNorm(embed_dims), nn.Linear(embed_dims, embed_dims), nn.GELU()
        )
        self.classes = nn.Linear(embed_dims, num_classes)
        # Shared by all classes, so that rare ones gain from what the others teach.
        self.salience = nn.Linear(embed_dims, 1)
        self.slopes = nn.Parameter(torch.zeros(num_classes))
        for layer in self.classes, self.salience:
            nn.init.zeros_(layer.weight)
            nn.init.zeros_(layer.bias)

    def forward(self, tokens: Tensor, corners: Tensor, logits: Tensor) -> tuple[Tensor, Tensor]:
        """Features [B, N, D], and the change [B, N, C] to the logits."""
        sides = corners[..., 2:] - corners[..., :2]
        place = [2 * corners - 1, sides.clamp(min=0.01).log() + 1, logits.amax(-1, True) + 2]
        features = self.hidden(self.appearance(tokens) + self.place(torch.cat(place, -1))).float()
        with torch.autocast(tokens.device.type, enabled=False):
            change = self.classes(features) + self.salience(features)
        return features, change + (logits - PIVOT) * self.slopes


class Trust(nn.Module):
    """The share of the refiner's change that prediction applies to each class.

    A few hundred images teach the refiner their quirks too, so where OWL-ViT knows a class, a
    blend with the share `least` beats both of its ends. Where it does not, the share rises to 1.
    """

    totals: Tensor
    counts: Tensor

    def __init__(self, num_classes: int, least: float) -> None:
        super().__init__()
        self.least = least
        self.register_buffer("totals", torch.zeros(num_classes))
        self.register_buffer("counts", torch.zeros(num_classes))

    def observe(self, logits: Tensor, true: Tensor) -> None:
        """Notes OWL-ViT's best own logit [B, N, C] among each class's `true` boxes."""
        present = true.any(1)
        self.totals += logits.masked_fill(~true, -torch.inf).amax(1).where(present, 0).sum(0)
        self.counts += present.sum(0)

    def forward(self, caution: Tensor | float = 0.0) -> Tensor:
        """Each class's share [C]. A `caution` of 1 leaves none to classes that OWL-ViT knows."""
        least = self.least * (1 - caution)
        return least + (1 - least) * self._doubt(caution).clamp(0, 1)

    def unknown(self, caution: Tensor | float) -> Tensor:
        """[C] from 0 to 1, how surely a class's name means nothing to OWL-ViT."""
        return (2 * self._doubt(caution) - 1).clamp(0, 1)

    def _doubt(self, caution: Tensor | float) -> Tensor:
        doubt = (PIVOT - self.totals / self.counts.clamp(min=1)) / (PIVOT - UNKNOWN)
        # A few images may show only poor examples of a class that it does know.
        return (doubt - caution / 2) / (1 - caution / 2)
