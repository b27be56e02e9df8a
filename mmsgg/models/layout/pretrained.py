"""Loads a `transformers` OWL-ViT checkpoint, the names' embeddings, and the built-in model."""

import json
import re
from collections.abc import Mapping
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor

from mmsgg.errors import InputError
from mmsgg.inference.words.text import embed
from mmsgg.inference.words.vocabulary import SHIPPED, shipped
from mmsgg.models.pretrained.hub import hub_weights
from mmsgg.models.pretrained.loading import load_strictly
from mmsgg.registry import TASK_UTILS

VISION = "owlvit.vision_model."
#: Names the built-in model wherever a model file is asked for.
BUILT_IN = "built-in"
BUILT_IN_FILE = SHIPPED / "model.safetensors"
BUILT_IN_PARTS = "detector.calibrator", "relation_head.prior"


@TASK_UTILS.register_module()
class HubOwlViT:
    """A trained OWL-ViT, for the `OwlViT` detector. If it is the one that the built-in model uses,
    the model's calibrator and prior start as the built-in model's; else they stay switched off.

    Args:
        descriptions: plain English for any classes whose names are not, as {"SKU-7": "red mug"}.
    """

    def __init__(self, repo: str, descriptions: Mapping[str, str] | None = None) -> None:
        self.repo = repo
        self.descriptions = dict(descriptions or {})
        #: The trained model that `load_into` gave the weights of, if any.
        self.started_from: str | None = None

    def load_into(self, model: Any) -> None:
        if model.vocabulary is None:
            raise InputError(f"{self.repo} finds classes by name: call set_vocabulary")
        if unknown := self.descriptions.keys() - set(model.vocabulary.entities):
            raise InputError(
                f"model.pretrained.descriptions: the data has no class {min(unknown)!r}"
            )
        weights = image_part(hub_weights(self.repo))
        texts = tuple(self.descriptions.get(name, name) for name in model.vocabulary.entities)
        names = torch.tensor(embed(texts, self.repo))
        load_strictly(model.detector.encoder, weights | {"names": names}, self.repo)
        modules = dict(model.named_modules())
        if parts := [part for part in BUILT_IN_PARTS if part in modules]:
            self._start_as_built_in(model, {part: modules[part] for part in parts})
        if BUILT_IN_PARTS[1] in parts:
            model.relation_head.names = names

    def _start_as_built_in(self, model: Any, parts: dict[str, Any]) -> None:
        with safe_open(BUILT_IN_FILE, "pt") as file:
            header, weights = file.metadata(), file.get_tensors()
        theirs = weights["detector.calibrator.references"][0].float()
        ours = torch.tensor(embed(shipped("vrd").entities[:1], self.repo)[0])
        if ours.shape != theirs.shape or ours @ theirs < 0.99:
            return
        for name, part in parts.items():
            own = {k.removeprefix(f"{name}."): v for k, v in weights.items() if k.startswith(name)}
            load_strictly(part, own, "the built-in model")
        model.learnt_from = tuple(json.loads(header["learnt_from"]))
        if len(parts) == len(BUILT_IN_PARTS):
            self.started_from = BUILT_IN


def image_part(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The weights of `OwlEncoder`, but for its names."""
    renamed = {re.sub(rf"^{VISION}(embeddings\.)?", "", k): v for k, v in weights.items()}
    return {k: v for k, v in renamed.items() if not k.startswith(("owlvit.", "position_ids"))}
