"""Reading and writing model files, which are safetensors under our header, and checkpoints."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
from mmengine.config import Config, ConfigDict
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from mmsgg.config.differences import changes
from mmsgg.config.wrappers import unwrapped
from mmsgg.errors import InputError
from mmsgg.graph.files import replacing
from mmsgg.modelfile import builtin, limits
from mmsgg.modelfile.header import Header, from_stored, naming_file, read_header, to_stored
from mmsgg.modelfile.safe_config import build_part, check_types
from mmsgg.models import SceneGraphModel
from mmsgg.models.pretrained.loading import load_strictly
from mmsgg.registry import MODELS
from mmsgg.upstream.pickles import load_pickle


@dataclass
class StoredModel(Header):
    """A model file or a checkpoint, read and checked. `training` is the rest of a checkpoint."""

    weights: dict[str, Tensor]
    training: dict = field(default_factory=dict)

    def build(self) -> SceneGraphModel:
        """The model as it was saved, in evaluation mode."""
        model = build_part(self, MODELS.build, self.config.model)
        if not isinstance(model, SceneGraphModel):
            raise InputError(f"{self.path}: its model is not a SceneGraphModel")
        self.load_into(model)
        return model.eval()

    def load_into(self, model: SceneGraphModel) -> None:
        """Gives `model` these weights and this vocabulary; anything missing is an error."""
        load_strictly(model, self.weights, str(self.path))
        with self.naming_faults("does not fit its vocabulary"):
            model.set_vocabulary(self.vocabulary, self.predicate_counts)
        model.learnt_from = self.learnt_from

    def changes_in(self, cfg: Config) -> list[str]:
        """How the model and the image pipeline of `cfg` differ from those that were saved."""
        return changes(self.config.to_dict(), from_stored(_config_to_store(cfg)))


def _config_to_store(cfg: Config) -> dict[str, Any]:
    loader = cfg.get("test_dataloader") or cfg.get("val_dataloader") or cfg.train_dataloader
    steps = unwrapped(loader.dataset)[0].pipeline
    pipeline = [step for step in steps if step["type"] != "LoadSceneGraph"]
    return to_stored({"model": cfg.model, "pipeline": pipeline})


def make_header(cfg: Config, model: SceneGraphModel) -> dict[str, str]:
    """The header for `model`, which was built from `cfg`. Fails if it could not be read back."""
    check_types(config := from_stored(_config_to_store(cfg)))
    assert model.vocabulary is not None
    counts = model.predicate_counts.long().tolist()
    learnt_from = getattr(model, "learnt_from", ())
    return Header(Path(), config, model.vocabulary, counts, learnt_from=learnt_from).metadata()


def save_model(path: Path, cfg: Config, model: SceneGraphModel) -> None:
    """Writes the model file."""
    # Cloned, because safetensors refuses tensors that share memory.
    weights = {name: t.cpu().contiguous().clone() for name, t in model.state_dict().items()}
    with replacing(path) as partial:
        partial.write_bytes(save(weights, make_header(cfg, model)))


def read_model(path: str | Path) -> StoredModel:
    """Reads a model file, or a checkpoint if the name ends in .pth, and runs nothing in it.

    "built-in" names the built-in model.
    """
    path = builtin.FILE if str(path) == builtin.NAME else Path(path)
    if not path.is_file():
        raise InputError(f"{path}: no such model file")
    training = {}
    if path.suffix.lower() in (".pth", ".pt"):
        limits.check_archive(path)
        training = load_pickle(path)
    with naming_file(path, SafetensorError, RuntimeError):
        if training:
            header = read_header(path, msgspec.convert(training.get("header", {}), dict[str, str]))
            weights = msgspec.convert(training.pop("state_dict", {}), dict[str, Tensor])
        else:
            with safe_open(path, "pt") as file:
                header, weights = read_header(path, file.metadata() or {}), file.get_tensors()
        check_types(header.config)
        limits.check_weights(weights, path.stat().st_size)
    if path.resolve() == builtin.FILE:
        # The package stores its part in half precision.
        weights = {name: t.float() for name, t in weights.items()} | builtin.frozen_weights()
    header.config = ConfigDict(header.config)
    return StoredModel(**vars(header), weights=weights, training=training)
