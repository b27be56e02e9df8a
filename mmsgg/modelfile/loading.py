"""The stand-alone model file, and the header that it shares with checkpoints.

A model file is safetensors. Its metadata holds `format_version` and, each as JSON, `config` (the
model and its picture pipeline), `vocabulary` and `predicate_counts`.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
from mmengine.config import Config, ConfigDict
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from mmsgg.datasets import PackSceneGraph, build_pipeline
from mmsgg.datasets.pipeline import check_reversible, steps
from mmsgg.errors import InputError
from mmsgg.graph import Vocabulary
from mmsgg.graph.files import replacing
from mmsgg.graph.versions import check_version
from mmsgg.modelfile import builtin
from mmsgg.modelfile import limits as model_limits
from mmsgg.modelfile.safe_config import changes, checking_names, from_stored, to_stored
from mmsgg.models import SceneGraphModel
from mmsgg.models.pretrained.loading import load_strictly
from mmsgg.registry import MODELS
from mmsgg.upstream.pickles import load_pickle

FORMAT_VERSION = 1
_Count = Annotated[int, msgspec.Meta(ge=0, lt=2**53)]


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
        if not isinstance(model, SceneGraphModel):
            raise InputError(f"{self.path}: its model is not a SceneGraphModel")
        self.load_into(model)
        return model.eval()

    def build_pipeline(self) -> Callable[[dict], dict]:
        """The transforms that make the network's input from a picture."""
        pipeline = self._built(build_pipeline, self.config.pipeline)
        if not any(isinstance(step, PackSceneGraph) for step in pipeline.transforms[-1:]):
            raise InputError(f"{self.path}: its pipeline does not end with PackSceneGraph")
        with self.naming_faults("does not run"):
            check_reversible(list(steps(pipeline.transforms)))
            # Transforms look at most of their arguments only when they get a picture.
            pipeline({"img": np.zeros((48, 64, 3), np.uint8), "img_id": ""})
        return pipeline

    @contextmanager
    def naming_faults(self, what: str) -> Iterator[None]:
        """Blames the file for a failure in the block. Given wrong arguments, a component may
        raise anything."""
        try:
            yield
        except Exception as error:
            cause = str(error) or type(error).__name__
            raise InputError(f"{self.path}: its config {what}: {cause}") from error

    def _built(self, build: Callable, part: Any) -> Any:
        bounded = model_limits.bounded_building(self.path.stat().st_size)
        with self.naming_faults("does not build"), checking_names(part), bounded:
            return build(part)

    def load_into(self, model: SceneGraphModel) -> None:
        """Gives `model` these weights and this vocabulary; anything missing is an error."""
        load_strictly(model, self.weights, str(self.path))
        with self.naming_faults("does not fit its vocabulary"):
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
    """Reads a model file, or a checkpoint if the name ends in .pth, and runs nothing in it.

    "built-in" names the built-in model.
    """
    path = builtin.FILE if str(path) == builtin.NAME else Path(path)
    if not path.is_file():
        raise InputError(f"{path}: no such model file")
    training = {}
    if path.suffix.lower() in (".pth", ".pt"):
        model_limits.check_archive(path)
        training = load_pickle(path)
    try:
        if training:
            header = read_header(msgspec.convert(training.get("header", {}), dict[str, str]))
            weights = msgspec.convert(training.pop("state_dict", {}), dict[str, Tensor])
        else:
            with safe_open(path, "pt") as file:
                header, weights = read_header(file.metadata() or {}), file.get_tensors()
        model_limits.check_weights(weights, path.stat().st_size)
    except (SafetensorError, msgspec.MsgspecError, RuntimeError) as error:
        raise InputError(f"{path} is damaged, or is not a model file: {error}") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    if path.resolve() == builtin.FILE:
        weights |= builtin.frozen_weights()
    return StoredModel(path, *header, weights, training)


def read_header(header: dict[str, str]) -> tuple[ConfigDict, Vocabulary, list[int]]:
    """The checked config, vocabulary and predicate counts. The caller names the file in any
    InputError, MsgspecError or RecursionError."""

    def part(name: str, kind: Any) -> Any:
        if name not in header:
            raise InputError(f"it was not saved by mmsgg: its header has no {name!r}")
        return msgspec.json.decode(header[name], type=kind)

    check_version(part("format_version", int), FORMAT_VERSION)
    if len(header.get("config", "")) > (limit := model_limits.MAX_CONFIG_BYTES):
        raise InputError(f"its config is longer than the limit of {limit:,} bytes")
    config = from_stored(part("config", dict))
    if not isinstance(config.get("model"), dict) or not isinstance(config.get("pipeline"), list):
        raise InputError("its config needs a model and a pipeline")
    vocabulary, counts = part("vocabulary", Vocabulary), part("predicate_counts", list[_Count])
    if cause := vocabulary.fault():
        raise InputError(cause)
    if len(counts) != len(vocabulary.predicates):
        raise InputError("its predicate counts do not fit its vocabulary")
    return ConfigDict(config), vocabulary, counts
