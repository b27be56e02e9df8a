"""Loads weights strictly, and carries class rows from one vocabulary to another by name."""

from collections.abc import Collection, Mapping, Sequence

import torch
from mmengine.logging import print_log
from torch import Tensor, nn

from mmsgg.errors import InputError, plain

SHOWN = 4


def load_strictly(
    module: nn.Module, weights: Mapping[str, Tensor], source: str, fresh: Collection[str] = ()
) -> None:
    """Loads `weights`, which must hold every tensor of `module` but those named in `fresh`."""
    own, weights = module.state_dict(), _with_stand_ins(module, weights)
    # Only batch norms without a momentum read this counter, and many files leave it out.
    optional = {name for name in own if name.endswith("num_batches_tracked")} | set(fresh)
    problems = {
        "lacks": [name for name in own if name not in weights and name not in optional],
        "has the extra": [name for name in weights if name not in own],
        "has another shape for": [
            f"{name} ({list(weights[name].shape)}, not {list(tensor.shape)})"
            for name, tensor in own.items()
            if name in weights and weights[name].shape != tensor.shape
        ],
    }
    found = [f"it {kind} {_some(names)}" for kind, names in problems.items() if names]
    if found:
        raise InputError(f"{source} does not fit the model: " + "; ".join(found))
    # The module's own dict carries the version marks that stop mmdet from renaming keys.
    own.update(weights)
    module.load_state_dict(own)


def _with_stand_ins(module: nn.Module, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A module's `stand_ins()` maps each child that a file may lack as a whole to its weights."""
    filled = dict(weights)
    for path, owner in module.named_modules():
        for child, state in getattr(owner, "stand_ins", dict)().items():
            prefix = f"{path}.{child}.".lstrip(".")
            if not any(name.startswith(prefix) for name in weights):
                filled |= {prefix + name: tensor for name, tensor in state.items()}
    return filled


def shared_rows(
    names: Sequence[str], source_names: Sequence[str | None], what: str, source: str
) -> dict[int, int]:
    """For each name that the source has too, its row there. Logs which carry over."""
    position = {name: row for row, name in enumerate(source_names)}
    rows = {row: position[name] for row, name in enumerate(names) if name in position}
    report_rows(names, rows, what, source)
    return rows


def report_rows(names: Sequence[str], kept: Collection[int], what: str, source: str) -> None:
    """Logs which of `names` keep their weights and which start afresh."""
    for verb, wanted in (f"carried over from {source}", True), ("reset", False):
        chosen = [name for row, name in enumerate(names) if (row in kept) == wanted]
        print_log(f"{len(chosen)} {what} {verb}: {', '.join(chosen)}", logger="current")


def carry(fresh: Tensor, source: Tensor, moves: Mapping[int, Mapping[int, int]]) -> Tensor:
    """`fresh` with entries of `source`. `moves` has, for some axes, each row's row in `source`."""
    axes = [moves.get(axis, {i: i for i in range(size)}) for axis, size in enumerate(fresh.shape)]
    to = torch.meshgrid([torch.tensor([*rows]).long() for rows in axes], indexing="ij")
    origin = torch.meshgrid([torch.tensor([*rows.values()]).long() for rows in axes], indexing="ij")
    return fresh.cpu().index_put(to, source.cpu()[origin].to(fresh.dtype))


def carry_classes(
    weights: dict[str, Tensor],
    layer: str,
    names: Sequence[str],
    known: Mapping[str, int],
    synonyms: Mapping[str, str],
    source: str,
) -> None:
    """Rewrites a detector's class `layer` in `weights` for the classes `names`, and logs how.

    A class keeps the row that `known` has for its synonym or its name, whatever the case and the
    spacing. A new one starts as the average, so it is no likelier than the others. "No object"
    stays last.
    """
    trained = {plain(name): row for name, row in known.items()}
    trained |= {plain(a): trained[plain(b)] for a, b in synonyms.items() if plain(b) in trained}
    rows = {row: trained[name] for row, name in enumerate(map(plain, names)) if name in trained}
    report_rows(names, rows, "classes", source)
    for name in f"{layer}.weight", f"{layer}.bias":
        average = weights[name][list(known.values())].mean(0)
        fresh = average.expand(len(names) + 1, *average.shape).clone()
        weights[name] = carry(fresh, weights[name], {0: rows | {len(names): -1}})


def _some(names: list[str]) -> str:
    more = f" and {len(names) - SHOWN} more" if len(names) > SHOWN else ""
    return ", ".join(names[:SHOWN]) + more
