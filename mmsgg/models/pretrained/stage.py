"""Weights from the model file of an earlier stage of training."""

from pathlib import Path
from typing import Any

import msgspec
from safetensors import SafetensorError, safe_open

from mmsgg.errors import InputError
from mmsgg.graph import Vocabulary
from mmsgg.models.pretrained.loading import load_strictly
from mmsgg.registry import TASK_UTILS


@TASK_UTILS.register_module()
class EarlierStage:
    """The detector of a model file, and its relation head too if the model is to be retrained."""

    def __init__(self, path: str) -> None:
        self.path = path

    def load_into(self, model: Any) -> None:
        if not Path(self.path).is_file():
            raise InputError(
                f"{self.path}: no such model file. Train the earlier stage first, or name its "
                "model.safetensors with --cfg-options model.pretrained.path=FILE"
            )
        try:
            with safe_open(self.path, "pt") as file:
                header, weights = file.metadata() or {}, file.get_tensors()
            vocabulary = msgspec.json.decode(header["vocabulary"], type=Vocabulary)
        except (SafetensorError, msgspec.MsgspecError, KeyError) as error:
            raise InputError(f"{self.path} is damaged, or is not a model file: {error}") from error
        if vocabulary != model.vocabulary:
            raise InputError(
                f"{self.path} was trained on other classes or predicates than the data"
            )
        for part in ("detector.", "relation_head.") if model.retraining else ("detector.",):
            own = {k.removeprefix(part): v for k, v in weights.items() if k.startswith(part)}
            load_strictly(model.get_submodule(part[:-1]), own, self.path)
