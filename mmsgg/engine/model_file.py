"""The stand-alone model file, and the header that it shares with checkpoints.

A model file is safetensors. Its metadata holds `format_version` and, each as JSON, `config` (the
model and its picture pipeline), `vocabulary` and `predicate_counts`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
from mmengine.config import Config, ConfigDict
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, is_tensor

from mmsgg.datasets import PackSceneGraph, build_pipeline
from mmsgg.engine.stored_config import changes, checking_names, from_stored, to_stored
from mmsgg.errors import InputError
from mmsgg.graph import Vocabulary
from mmsgg.graph.files import replacing
from mmsgg.models import SceneGraphModel
from mmsgg.models.pretrained.loading import load_strictly
from mmsgg.registry import MODELS
from mmsgg.upstream.pickles import load_pickle

FORMAT_VERSION = 1


@dataclass
class StoredModel:
    """A model file or a checkpoint, read and checked. `training` is the rest of a checkpoint."""

    path: Path
    config: ConfigDict
    vocabulary: Vocabulary
    predicate_counts: list[int]
    weights: dict[str, Tensor]
    training: dict = field(default_factory=dict)

    def build(self) -> SceneGraphModel:
        """The model as it was saved, in evaluation mode."""
        model = self._built(MODELS.build, self.config.model)
        self.load_into(model)
        return model.eval()

    def build_pipeline(self) -> Callable[[dict], dict]:
        """The transforms that make the network's input from a picture."""
        pipeline = self._built(build_pipeline, self.config.pipeline)
        if not any(isinstance(step, PackSceneGraph) for step in pipeline.transforms[-1:]):
            raise InputError(f"{self.path}: its pipeline does not end with PackSceneGraph")
        return pipeline

    def _built(self, build: Callable, part: Any) -> Any:
        try:
            with checking_names(part):
                return build(part)
        except (TypeError, ValueError, LookupError, AttributeError, AssertionError) as error:
            raise InputError(f"{self.path}: its config does not build: {error}") from error

    def load_into(self, model: SceneGraphModel) -> None:
        """Gives `model` these weights and this vocabulary; anything missing is an error."""
        load_strictly(model, self.weights, str(self.path))
        model.set_vocabulary(self.vocabulary, self.predicate_counts)

    def changes_in(self, cfg: Config) -> list[str]:
        """How the model and the picture pipeline of `cfg` differ from those that were saved."""
        return [
            change
            for name, part in _config_to_store(cfg).items()
            for change in changes(to_stored(self.config[name]), part, name)
        ]


def _config_to_store(cfg: Config) -> dict[str, Any]:
    loader = cfg.get("test_dataloader") or cfg.get("val_dataloader") or cfg.train_dataloader
    pipeline = [step for step in loader.dataset.pipeline if step["type"] != "LoadSceneGraph"]
    return to_stored({"model": cfg.model, "pipeline": pipeline})


def make_header(cfg: Config, model: SceneGraphModel) -> dict[str, str]:
    """The header for `model`, which was built from `cfg`. Fails if it could not be read back."""
    config = _config_to_store(cfg)
    from_stored(config)
    parts = {
        "format_version": FORMAT_VERSION,
        "config": config,
        "vocabulary": model.vocabulary,
        "predicate_counts": model.predicate_counts.long().tolist(),
    }
    return {name: msgspec.json.encode(part).decode() for name, part in parts.items()}


def save_model(path: Path, cfg: Config, model: SceneGraphModel) -> None:
    """Writes the model file."""
    # Cloned, because safetensors refuses tensors that share memory.
    weights = {name: t.cpu().contiguous().clone() for name, t in model.state_dict().items()}
    with replacing(path) as partial:
        partial.write_bytes(save(weights, make_header(cfg, model)))


def read_model(path: str | Path) -> StoredModel:
    """Reads a model file, or a checkpoint if the name ends in .pth, and runs nothing in it."""
    path = Path(path)
    if not path.is_file():
        raise InputError(f"{path}: no such model file")
    training = load_pickle(path) if path.suffix.lower() in (".pth", ".pt") else {}
    try:
        if training:
            header, weights = training.get("header", {}), training.pop("state_dict", {})
            header = msgspec.convert(header, dict[str, str])
            if not isinstance(weights, dict) or not all(map(is_tensor, weights.values())):
                raise InputError("its state_dict is not a dict of tensors")
        else:
            with safe_open(path, "pt") as file:
                header, weights = file.metadata() or {}, file.get_tensors()
        return StoredModel(path, *_read_header(header), weights, training)
    except (SafetensorError, msgspec.MsgspecError, RecursionError) as error:
        raise InputError(f"{path} is damaged, or is not a model file: {error}") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _read_header(header: dict[str, str]) -> tuple[ConfigDict, Vocabulary, list[int]]:
    def part(name: str, kind: Any) -> Any:
        if name not in header:
            raise InputError(f"it was not saved by mmsgg: its header has no {name!r}")
        return msgspec.json.decode(header[name], type=kind)

    version = part("format_version", int)
    if version > FORMAT_VERSION:
        raise InputError(
            f"it has format version {version}, and this mmsgg reads up to {FORMAT_VERSION}; "
            "upgrade mmsgg"
        )
    config = from_stored(part("config", dict))
    if not isinstance(config.get("model"), dict) or not isinstance(config.get("pipeline"), list):
        raise InputError("its config needs a model and a pipeline")
    vocabulary, counts = part("vocabulary", Vocabulary), part("predicate_counts", list[int])
    if len(counts) != len(vocabulary.predicates):
        raise InputError("its predicate counts do not fit its vocabulary")
    return ConfigDict(config), vocabulary, counts
