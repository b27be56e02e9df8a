"""The built-in model's stages in ONNX Runtime.

The package ships each stage as a graph without weights. Its first use fills them in from their
safetensors file, and keeps the result in the user's cache.
"""

import hashlib
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open

from mmsgg import hub
from mmsgg.errors import InputError
from mmsgg.graph.files import replacing
from mmsgg.inference.backends.onnx import open_session
from mmsgg.inference.progress import tracked
from mmsgg.inference.words.vocabulary import SHIPPED

MODEL_FILE = SHIPPED / "model.safetensors"
ENCODER = "encoder"  # The stage whose weights are the hub's.
# AVX2 adds pairs of int8 products in 16 bits, which weights of the full range would overflow.
INT8_LIMIT = 63
KEPT_SECONDS = 30 * 24 * 3600

Weights = Mapping[str, np.ndarray]


def graph_file(name: str) -> Path:
    return SHIPPED / f"{name}.onnx"


def stage_key(name: str, int8: bool, weights: Weights | None = None) -> str:
    """A name that changes with the stage's graph, its weights, its precision and this code."""
    digest = hashlib.sha256(graph_file(name).read_bytes() + Path(__file__).read_bytes())
    stored = hub.PINNED[hub.OWL_VIT][1].encode() if name == ENCODER else MODEL_FILE.read_bytes()
    for content in map(np.ascontiguousarray, weights.values()) if weights else [stored]:
        digest.update(content)  # type: ignore[arg-type]
    return f"{name}-{'int8' if int8 else 'fp32'}-{digest.hexdigest()[:16]}"


class Stage:
    """A loaded stage, which is a function from arrays to arrays, both by name.

    The encoder may be given a model's own `weights`, in place of the hub's.
    """

    def __init__(self, name: str, int8: bool = False, weights: Weights | None = None) -> None:
        path = hub.cache_folder() / "built-in" / f"{stage_key(name, int8, weights)}.onnx"
        try:
            self._session = open_session(path, pooled=False)
        except InputError:  # It is missing or damaged.
            data = _filled(name, int8, weights)
            # The file appears whole or not at all. Without it, the next start only takes longer.
            with suppress(OSError), replacing(path) as partial:
                partial.write_bytes(data)
            self._session = open_session(data, pooled=False)
        with suppress(OSError):
            _keep_only_recent(path)
        self._inputs = [each.name for each in self._session.get_inputs()]
        self._outputs = [each.name for each in self._session.get_outputs()]

    def __call__(self, **arrays: np.ndarray) -> dict[str, np.ndarray]:
        """Runs on those of the `arrays` that it takes."""
        outputs = self._session.run(None, {name: arrays[name] for name in self._inputs})
        return dict(zip(self._outputs, outputs, strict=True))


def _keep_only_recent(used: Path) -> None:
    """Marks a file as used, and removes what old versions and killed processes left beside it."""
    os.utime(used)
    for path in used.parent.glob("*.onnx"):
        if time.time() - path.stat().st_mtime > KEPT_SECONDS:
            path.unlink()


def _filled(name: str, int8: bool, weights: Weights | None) -> bytes:
    """The stage with its weights. A weight's `doc_string` is its name in their file."""
    from onnx import load, numpy_helper

    proto, path = load(graph_file(name)), MODEL_FILE
    if name == ENCODER and not weights:
        path = hub.hub_file(hub.OWL_VIT, hub.WEIGHTS, hub.COPY_THE_CACHE)
    tensors = {each.name: each for each in proto.graph.initializer if each.doc_string}
    products = {node.input[1] for node in proto.graph.node if node.op_type == "Gemm" and int8}
    layers = products & tensors.keys()
    empty = tensors.values()
    for tensor in tracked(empty, "Preparing the model (once)") if name == ENCODER else empty:
        if weights:
            weight = weights[tensor.name.removeprefix("model.detector.encoder.")]
        else:
            with safe_open(path, "np") as file:  # Each time, or all that was read stays in memory.
                weight = file.get_tensor(tensor.doc_string)
        weight = weight.astype(np.float32).reshape(tensor.dims)
        if tensor.name in layers:
            scales = np.abs(weight).max(1).clip(min=1e-12) / INT8_LIMIT
            weight = (weight.T / scales).round().astype(np.int8)
            proto.graph.initializer.append(numpy_helper.from_array(scales, f"{tensor.name}.scales"))
        tensor.CopyFrom(numpy_helper.from_array(weight, tensor.name))
    nodes = list(proto.graph.node)
    del proto.graph.node[:]
    for node in nodes:
        proto.graph.node.extend(_in_int8(node) if layers.intersection(node.input) else [node])
    return proto.SerializeToString()


def _in_int8(layer: Any) -> list[Any]:
    """The nodes that stand for a Gemm whose weight was quantised.

    Each token gets a scale of its own. A few are many times larger than the rest, and with one
    scale for all, the encoder's error would be half as large again.
    """
    from onnx.helper import make_node

    nodes: list[Any] = []

    def node(kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"{layer.name}.{len(nodes)}"
        nodes.append(make_node(kind, inputs, [name], **attributes))
        return name

    tokens, weight, *bias = layer.input
    axis = node("Constant", value_ints=[1])
    peaks = node("ReduceMax", node("Abs", tokens), axis)
    peaks = node("Max", peaks, node("Constant", value_float=1e-12))
    factors = node("Div", tokens, peaks), weight, f"{weight}.scales"
    output = node("Mul", node("DynamicQuantizeMatMul", *factors, domain="com.microsoft"), peaks)
    if bias:
        node("Add", output, *bias)
    nodes[-1].output[0] = layer.output[0]
    return nodes
