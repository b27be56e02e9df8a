"""The built-in model's stages in ONNX Runtime.

The package ships each stage as a graph without weights. Its first use fills them in from their
safetensors file, and keeps the result in the user's cache.
"""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import track
from safetensors import safe_open

from mmsgg import hub
from mmsgg.errors import InputError
from mmsgg.graph.files import replacing
from mmsgg.inference.backends.onnx import open_session
from mmsgg.inference.words.vocabulary import SHIPPED

MODEL_FILE = SHIPPED / "model.safetensors"
ENCODER = "encoder"  # The stage whose weights are the hub's.
# AVX2 adds pairs of int8 products in 16 bits, which weights of the full range would overflow.
INT8_LIMIT = 63


def graph_file(name: str) -> Path:
    return SHIPPED / f"{name}.onnx"


def stage_key(name: str, int8: bool) -> str:
    """A name that changes with the stage's graph, its weights, its precision and this code."""
    weights = hub.PINNED[hub.OWL_VIT][1].encode() if name == ENCODER else MODEL_FILE.read_bytes()
    digest = hashlib.sha256(weights + graph_file(name).read_bytes() + Path(__file__).read_bytes())
    return f"{name}-{'int8' if int8 else 'fp32'}-{digest.hexdigest()[:16]}"


class Stage:
    """A loaded stage, which is a function from arrays to arrays, both by name."""

    def __init__(self, name: str, int8: bool = False) -> None:
        path = hub.cache_folder() / "built-in" / f"{stage_key(name, int8)}.onnx"
        try:
            self._session = open_session(path)
        except InputError:  # It is missing or damaged.
            data = _filled(name, int8)
            # The file appears whole or not at all. Without it, the next start only takes longer.
            with suppress(OSError), replacing(path) as partial:
                partial.write_bytes(data)
            self._session = open_session(data)
        self._inputs = [each.name for each in self._session.get_inputs()]
        self._outputs = [each.name for each in self._session.get_outputs()]

    def __call__(self, **arrays: np.ndarray) -> dict[str, np.ndarray]:
        """Runs on those of the `arrays` that it takes."""
        outputs = self._session.run(None, {name: arrays[name] for name in self._inputs})
        return dict(zip(self._outputs, outputs, strict=True))


def _filled(name: str, int8: bool) -> bytes:
    """The stage with its weights. A weight's `doc_string` is its name in their file."""
    from onnx import load, numpy_helper

    proto, path = load(graph_file(name)), MODEL_FILE
    tensors: Iterable[Any] = [each for each in proto.graph.initializer if each.doc_string]
    if name == ENCODER:
        path = hub.hub_file(hub.OWL_VIT, hub.WEIGHTS, hub.COPY_THE_CACHE)
        console = Console(stderr=True, force_jupyter=False)
        options: dict = {"console": console, "transient": True, "disable": not console.is_terminal}
        tensors = track(tensors, "Preparing the built-in model, once", **options)
    layers = {node.input[1]: node for node in proto.graph.node if node.op_type == "Gemm" and int8}
    for tensor in tensors:
        with safe_open(path, "np") as file:  # Each time, or all that was read would stay in memory.
            weight = file.get_tensor(tensor.doc_string).astype(np.float32).reshape(tensor.dims)
        if layer := layers.get(tensor.name):
            weight = _quantise(proto.graph, layer, weight)
        tensor.CopyFrom(numpy_helper.from_array(weight, tensor.name))
    return proto.SerializeToString()


def _quantise(graph: Any, layer: Any, weight: np.ndarray) -> np.ndarray:
    """Makes a Gemm node with this `weight` [out, in] run in int8, and returns its new weight."""
    from onnx import helper, numpy_helper

    inputs, name, *bias = layer.input
    scales = np.abs(weight).max(1).clip(min=1e-12) / INT8_LIMIT
    graph.initializer.append(numpy_helper.from_array(scales, f"{name}.scales"))
    inputs = [inputs, name, f"{name}.scales", "", *bias]
    kind = "DynamicQuantizeMatMul"
    layer.CopyFrom(helper.make_node(kind, inputs, layer.output, domain="com.microsoft"))
    return (weight.T / scales).round().astype(np.int8)
