"""Starts a model from a trained one: of an earlier stage, or for another vocabulary."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from mmengine.config import ConfigDict
from torch import Tensor

from mmsgg.errors import InputError
from mmsgg.modelfile.loading import StoredModel, read_model
from mmsgg.models import SceneGraphModel
from mmsgg.models.pretrained.loading import carry, load_strictly, shared_rows
from mmsgg.registry import MODELS, TASK_UTILS


@TASK_UTILS.register_module()
class EarlierStage:
    """The detector of a model file, and its relation head too if the model is to be retrained."""

    def __init__(self, path: str) -> None:
        self.path = path

    def load_into(self, model: SceneGraphModel) -> None:
        if not Path(self.path).is_file():
            raise InputError(
                f"{self.path}: no such model file. Train the earlier stage first, or name its "
                "model.safetensors with --cfg-options model.pretrained.path=FILE"
            )
        stored = read_model(self.path)
        if stored.vocabulary != model.vocabulary:
            raise InputError(
                f"{self.path} was trained on other classes or predicates than the data"
            )
        _check_resnet_style(stored, model)
        model.learnt_from = stored.learnt_from
        for part in ("detector.", "relation_head.") if model.retraining else ("detector.",):
            own = {k.removeprefix(part): v for k, v in stored.weights.items() if k.startswith(part)}
            load_strictly(model.get_submodule(part[:-1]), own, self.path)


def transfer(
    stored: StoredModel, model: SceneGraphModel, model_cfg: ConfigDict, kept: Sequence[str] = ()
) -> None:
    """Loads all of `stored` but `kept`. Class-sized tensors take the rows whose names match."""
    assert model.vocabulary is not None
    _check_resnet_style(stored, model)
    weights, own = dict(stored.weights), model.state_dict()
    moves: dict[str, dict[int, dict[int, int]]] = defaultdict(dict)
    stored_shapes = {name: list(tensor.shape) for name, tensor in own.items()}
    for size, what, names, source_names in (
        ("num_classes", "classes", model.vocabulary.entities, stored.vocabulary.entities),
        ("num_predicates", "predicates", model.vocabulary.predicates, stored.vocabulary.predicates),
    ):
        if names == source_names:
            continue
        rows = shared_rows(names, source_names, what, str(stored.path))
        for name, axis in _axes_sized_by(size, model_cfg, own):
            if name in weights:
                # Rows past the named ones, such as "no object", stand last in both.
                count, gap = own[name].shape[axis], len(source_names) - len(names)
                moves[name][axis] = rows | {row: row + gap for row in range(len(names), count)}
                stored_shapes[name][axis] += gap
    for name, axes in moves.items():
        # A tensor of another architecture stays as it is, and loading names it.
        if list(weights[name].shape) == stored_shapes[name]:
            weights[name] = carry(own[name], weights[name], axes)
    load_strictly(model, weights | {name: own[name] for name in kept}, str(stored.path))


def _check_resnet_style(stored: StoredModel, model: SceneGraphModel) -> None:
    """A Caffe-style ResNet has the same tensors as PyTorch's, but strides in another layer."""
    own = getattr(getattr(model.detector, "backbone", None), "style", None)
    match stored.config.model:
        case {"detector": {"backbone": dict(backbone)}} if own:
            if (style := backbone.get("style", "pytorch")) != own:
                raise InputError(
                    f"{stored.path} has a ResNet of the style {style!r}, and the config {own!r}. "
                    f"Pass --cfg-options model.detector.backbone.style={style}"
                )


def _axes_sized_by(size: str, cfg: ConfigDict, own: dict[str, Tensor]) -> list[tuple[str, int]]:
    """The (tensor, axis) pairs that grow with `size`, found by building a model one larger, so
    that no detector or head has to declare them."""
    larger = MODELS.build(ConfigDict({**cfg, size: cfg[size] + 1})).state_dict()
    return [
        (name, axis)
        for name, tensor in own.items()
        for axis in range(tensor.dim())
        if larger[name].shape[axis] == tensor.shape[axis] + 1
    ]
