"""Turns an exported file into int8, in standard operators, with ONNX Runtime's own tools."""

from collections.abc import Collection, Iterable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx
from onnxruntime.quantization import QuantType, quantize_dynamic, quantize_static

from mmsgg.inference.backends.onnx import INPUT
from mmsgg.models.accelerate.int8 import MIN_CHANNELS

PRODUCTS = "Conv", "Gemm", "MatMul"
# A scale for each channel, and the seven bits that do not overflow on AVX2.
WEIGHTS: dict[str, Any] = {
    "per_channel": True,
    "reduce_range": True,
    "weight_type": QuantType.QInt8,
}


def layers_of(graph: Any, weights: Collection[str]) -> set[str]:
    """The nodes of a traced graph that multiply by any of these weights, or by a form of one."""
    sources = {each.name: each.name in weights for each in graph.initializer}
    layers = set()
    for node in graph.node:
        if all(name in sources for name in node.input if name):
            sources |= dict.fromkeys(node.output, any(map(sources.get, node.input)))
        elif node.op_type in PRODUCTS and sources.get(node.input[1]):
            layers.add(node.name)
    return layers


def quantise(path: Path, layers: Collection[str], images: Iterable[np.ndarray]) -> None:
    """Rewrites the file with these `layers` in int8.

    Convolutions pass int8 maps on to each other, at scales that are measured on `images`.
    Linear layers scale their input as they run.
    """
    convolving, linear = _nodes(onnx.load(path).graph, layers)
    if convolving:
        inputs = ({INPUT: pixels} for pixels in images)
        reader: Any = SimpleNamespace(get_next=lambda: next(inputs, None))
        options: dict = {"nodes_to_quantize": convolving, "activation_type": QuantType.QUInt8}
        quantize_static(path, path, reader, **options, **WEIGHTS)
    if linear:
        # The tool first makes a MatMul of each Gemm, under a longer name.
        names = [*linear, *(f"{name}_MatMul" for name in linear)]
        quantize_dynamic(path, path, ["MatMul"], nodes_to_quantize=names, **WEIGHTS)
    # The tools' notes of shapes can contradict the nodes that ONNX Runtime adds as it loads.
    (proto := onnx.load(path)).graph.ClearField("value_info")
    onnx.save(proto, path)


def _nodes(graph: Any, layers: Collection[str]) -> tuple[list[str], list[str]]:
    """The convolutions among `layers` with the shortcuts and ReLUs between them, and the rest."""
    shapes = {each.name: each.dims for each in graph.initializer}
    convolving, linear, maps = [], [], set[str]()
    for node in graph.node:
        # A node that was merged with another has a longer name.
        wanted = node.name.partition("/")[0] in layers
        if node.op_type == "Conv":
            joins = wanted and shapes[node.input[1]][1] >= MIN_CHANNELS
        else:
            joins = node.op_type in ("Add", "Relu") and maps.issuperset(node.input)
            linear += [node.name] * (wanted and node.op_type in PRODUCTS)
        if joins:
            convolving.append(node.name)
            maps.update(node.output)
    return convolving, linear
