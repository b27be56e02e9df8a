"""Starts a model from one that was trained on another vocabulary."""

from collections.abc import Sequence

from mmengine.config import ConfigDict
from torch import Tensor

from mmsgg.modelfile.loading import StoredModel
from mmsgg.models import SceneGraphModel
from mmsgg.models.pretrained.loading import carry_rows, load_strictly, shared_rows
from mmsgg.registry import MODELS


def transfer(
    stored: StoredModel, model: SceneGraphModel, model_cfg: ConfigDict, kept: Sequence[str] = ()
) -> None:
    """Loads all of `stored` but `kept`. Class-sized tensors take the rows whose names match."""
    assert model.vocabulary is not None
    weights, own = dict(stored.weights), model.state_dict()
    for size, what, names, source_names in (
        ("num_classes", "classes", model.vocabulary.entities, stored.vocabulary.entities),
        ("num_predicates", "predicates", model.vocabulary.predicates, stored.vocabulary.predicates),
    ):
        if names == source_names:
            continue
        rows = shared_rows(names, source_names, what, str(stored.path))
        for name, axis in _axes_sized_by(size, model_cfg, own):
            if name in weights:
                weights[name] = _carry(own[name], weights[name], axis, rows, len(names))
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


def _carry(fresh: Tensor, source: Tensor, axis: int, rows: dict[int, int], count: int) -> Tensor:
    fresh, source = fresh.movedim(axis, 0), source.movedim(axis, 0)
    if fresh.shape[1:] != source.shape[1:]:
        return source.movedim(0, axis)  # Another architecture, which loading will name.
    # Rows past the named ones, such as "no object", stand last in both.
    unnamed = {row: row - len(fresh) + len(source) for row in range(count, len(fresh))}
    return carry_rows(fresh, source, rows | unnamed).movedim(0, axis)
