"""Starts a model from one that was trained on another vocabulary."""

from collections import defaultdict
from collections.abc import Sequence

from mmengine.config import ConfigDict
from torch import Tensor

from mmsgg.modelfile.loading import StoredModel
from mmsgg.models import SceneGraphModel
from mmsgg.models.pretrained.loading import carry, load_strictly, shared_rows
from mmsgg.registry import MODELS


def transfer(
    stored: StoredModel, model: SceneGraphModel, model_cfg: ConfigDict, kept: Sequence[str] = ()
) -> None:
    """Loads all of `stored` but `kept`. Class-sized tensors take the rows whose names match."""
    assert model.vocabulary is not None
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
