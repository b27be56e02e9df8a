"""Traces the built-in model into the weightless ONNX graphs that the package ships.

Run it after a change to the model's code or sizes. New weights need no new graphs.
"""

import argparse
from collections.abc import Callable, Sequence
from typing import Any
from unittest.mock import patch

import torch
import torch.nn.functional as F
from onnxscript.optimizer import remove_unused_nodes
from safetensors import safe_open
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from mmsgg import hub
from mmsgg.export.writing import converted
from mmsgg.inference.backends import stages
from mmsgg.inference.backends.builtin import FOUND, QUERIES, RELATED
from mmsgg.inference.words.predicates import Meanings, meanings
from mmsgg.modelfile import builtin
from mmsgg.modelfile.loading import read_model
from mmsgg.models import Queries
from mmsgg.models.layout import head
from mmsgg.models.layout.owl_vit import Patches
from mmsgg.models.layout.pretrained import image_part

FREE = torch.export.Dim.DYNAMIC
#: Each input's example, and its free axes.
Inputs = dict[str, tuple[Tensor, Sequence[int]]]


class Forms(TorchFunctionMode):
    """Within this, each of some torch functions is replaced with another form of it."""

    def __init__(self, forms: dict[Callable, Callable]) -> None:
        super().__init__()
        self.forms = forms

    def __torch_function__(
        self, func: Callable, types: Any, args: Sequence = (), kwargs: dict | None = None
    ) -> Any:
        return self.forms.get(func, func)(*args, **kwargs or {})


def _linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return F.linear(inputs.flatten(0, -2), weight, bias).unflatten(0, inputs.shape[:-1])


def _embed_patches(images: Tensor, weight: Tensor, bias: None, *unused: Any) -> Tensor:
    """A convolution whose stride is its kernel's size. Its weight is reshaped in the graph and so
    stays in fp32, which takes a quarter off the error of int8."""
    size = weight.shape[-1]
    patches = images.unflatten(3, (-1, size)).unflatten(2, (-1, size)).permute(0, 2, 4, 1, 3, 5)
    return _linear(patches.flatten(3), weight.flatten(1), bias).permute(0, 3, 1, 2)


def _attend(query: Tensor, key: Tensor, value: Tensor, *unused: Any, **options: Any) -> Tensor:
    flat, heads = [each.transpose(1, 2).flatten(2) for each in (query, key, value)], query.shape[1]
    result: dict = {"dtype": query.dtype, "shape": flat[0].shape, "version": 1}
    name = "com.microsoft::MultiHeadAttention"
    attended = torch.onnx.ops.symbolic(name, flat, {"num_heads": heads}, **result)
    return attended.unflatten(2, (heads, -1)).transpose(1, 2)


# Layers trace as Gemm, which `stages` quantises, and attention as ONNX Runtime's fused operator.
FAST: dict = {F.linear: _linear, F.conv2d: _embed_patches, F.scaled_dot_product_attention: _attend}
# torch's own forms need a fixed number of classes.
ANY_CLASSES: dict = {
    F.one_hot: lambda labels, count: labels[..., None] == torch.arange(count),
    Tensor.remainder: lambda values, count: values % torch.scalar_tensor(count, dtype=torch.long),
}


class Stage(nn.Module):
    """A part of `model`, for one image."""

    outputs: Sequence[str]

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model, self.owl = model, vars(model.detector.encoder)

    def inputs(self) -> Inputs:
        raise NotImplementedError


class Encoder(Stage):
    outputs = Patches._fields

    def inputs(self) -> Inputs:
        side = self.owl["image_size"]
        return {"image": (torch.zeros(3, side, side), ())}

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        encoder = self.model.detector.encoder
        with Forms(FAST):
            tokens = encoder.tokens(image[None])
        return tuple(each[0] for each in encoder.patches(tokens))


class Detector(Stage):
    outputs = *QUERIES, *FOUND

    def inputs(self) -> Inputs:
        encoder = self.model.detector.encoder
        patches = encoder.patches(torch.zeros(1, encoder.grid**2, encoder.width))
        arrays = {name: each[0] for name, each in patches._asdict().items()}
        return {name: (each, [0]) for name, each in (arrays | {"names": encoder.names}).items()}

    def forward(self, *arrays: Tensor) -> tuple[Tensor, ...]:
        model, side = self.model, self.owl["image_size"]
        patches, names = Patches(*(each[None] for each in arrays[:-1])), arrays[-1]
        with (
            patch.object(model.detector.encoder, "forward", lambda images: patches),
            patch.object(model.adapter, "_names", lambda vocabulary: (names, None)),
        ):
            queries = model.adapter.queries(torch.zeros(1, 3, side, side), [])
        with Forms(ANY_CLASSES):
            found = model.hypotheses(queries)
        parts = [(each.probabilities, each.boxes, each.features) for each in (queries, found)]
        return tuple(each[0] for each in (*parts[0], *parts[1], found.sources))


class Relations(Stage):
    outputs = RELATED

    def inputs(self) -> Inputs:
        model, count = self.model, self.model.hypotheses.count
        names = model.detector.encoder.names
        words = meanings(model.vocabulary.predicates, model.relation_head.prior.learnt)
        return {
            "probabilities": (torch.zeros(count, len(names)), [0, 1]),
            "boxes": (torch.zeros(count, 4), [0]),
            "sources": (torch.arange(count), [0]),
            "names": (names, [0]),
            **{
                k: (torch.tensor(v), [] if k == "style" else [0])
                for k, v in words._asdict().items()
            },
        }

    def forward(self, *arrays: Any) -> tuple[Tensor, ...]:
        probabilities, boxes, sources = (each[None] for each in arrays[:3])
        found = Queries(boxes, probabilities, boxes, sources=sources, names=arrays[3])
        with (
            patch.object(head, "meanings", lambda *words: Meanings(*arrays[4:])),
            # Python's own `len` would fix the number of entities.
            patch.object(head, "len", lambda tensor: tensor.shape[0], create=True),
        ):
            _, (candidates,), _ = self.model.relate(found, [])
        return candidates.pairs, candidates.logits, candidates.weights


STAGES = {"encoder": Encoder, "detector": Detector, "relations": Relations}


def traced(stage: Stage, stored_names: dict[str, str]) -> bytes:
    """The stage's graph. Its weights have no values, and the names that their files give them."""
    inputs = stage.inputs()
    examples = tuple(example.clone() for example, _ in inputs.values())
    free = tuple(dict.fromkeys(axes, FREE) for _, axes in inputs.values())
    shapes = None if not any(free) else (free,)
    proto = converted(stage, examples, shapes, list(inputs), stage.outputs)
    remove_unused_nodes(proto)
    for tensor in proto.graph.initializer:
        if stored := stored_names.get(tensor.name.removeprefix("model.")):
            tensor.ClearField("raw_data")
            tensor.doc_string = stored
    return proto.SerializeToString()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=list(STAGES))
    args = parser.parse_args()
    model = read_model(builtin.NAME).build().requires_grad_(False)
    with safe_open(hub.hub_file(hub.OWL_VIT, hub.WEIGHTS), "np") as file:
        frozen = image_part({name: name for name in file.offset_keys()})
    stored = {name: name for name in model.state_dict()}
    stored |= {f"detector.encoder.{own}": str(theirs) for own, theirs in frozen.items()}
    for name in args.stages:
        stages.graph_file(name).write_bytes(traced(STAGES[name](model), stored))
        print(f"Wrote {stages.graph_file(name)}")


if __name__ == "__main__":
    main()
