"""Exporting a model to ONNX, and checking the file against PyTorch."""

import io
import logging
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from mmsgg.errors import InputError
from mmsgg.export.checking import CHECKED_SIZES, check, check_int8, pattern
from mmsgg.export.network import Network
from mmsgg.export.quantising import layers_of, quantise
from mmsgg.export.tracing import make_traceable
from mmsgg.extras import import_extra
from mmsgg.graph.files import writing
from mmsgg.inference.backends.onnx import INPUT, SUFFIX, parts
from mmsgg.inference.backends.pytorch import TorchBackend
from mmsgg.inference.inputs import Input, find_pictures
from mmsgg.inference.preprocessing import Preprocessor
from mmsgg.modelfile.header import Header
from mmsgg.modelfile.loading import read_model
from mmsgg.models.accelerate.int8 import int8_weights

OPSET = 18
OLDEST_TORCH = "2.14"  # As the onnx extra asks. torch's version compares by its numbers.
# Odd sides, which no stride or window divides, so that every padding step is in the trace.
TRACED_SHAPE = 3, 421, 613
MAX_TYPICAL = 32  # Images for int8's scales. Of more, an even sample is taken.


def export(
    model: str | Path,
    out: str | Path,
    decode: bool = False,
    int8: Input | Iterable[Input] | None = None,
) -> dict[str, float]:
    """Writes `model` as one ONNX file, and only if it agrees with PyTorch at several sizes.

    With `decode`, the file also gives the decoder's best triplets. With `int8`, which is some
    typical images, the file is then quantised for images like them. Returns the check's largest
    differences and, for int8, the shares of PyTorch's best entities and triplets that it loses.
    """
    out = Path(out)
    if out.suffix.lower() != SUFFIX or out.is_dir():
        raise InputError(f"{out}: name a file that ends in {SUFFIX}")
    if Path(model).suffix.lower() == SUFFIX:
        raise InputError(f"{model} is exported already; give a model file or a checkpoint")
    import_extra("onnxscript", "export")
    typical = None if int8 is None else find_pictures(int8)
    if typical is not None and not typical:
        raise InputError("int8 needs some images like those that the model will get")
    original = TorchBackend(Path(model), "cpu", fast=False)
    prepare, step = Preprocessor(original.header), len(typical or ()) // MAX_TYPICAL + 1
    images = [prepare(source.read()) for source in (typical or [])[::step]]
    with writing(out, _is_export) as partial:
        partial.touch()  # A folder that cannot be written should not cost a minute to find.
        network = Network(read_model(model).build().requires_grad_(False), decode)
        _write(proto := _traced(network, original.header), original.header, partial)
        differences = check(original, partial)
        if images:
            layers = layers_of(proto.graph, int8_weights(network))
            with _quiet():
                quantise(partial, layers, (image.pixels for image in images))
            differences |= check_int8(original, partial, images)
        return differences


def _is_export(path: Path) -> bool:
    """Whether a file has our header, which protobuf stores after the graph."""
    with path.open("rb") as file, mmap(file.fileno(), 0, access=ACCESS_READ) as content:
        return content.rfind(b"predicate_counts") >= 0


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns of its own internals, and the check is what tells if a file is right."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)


def _example(header: Header) -> tuple[Tensor, dict]:
    """The input to trace with, and its free axes: none if the pipeline makes one size of all."""
    shapes = {Preprocessor(header)(pattern(*size)).pixels.shape for size in CHECKED_SIZES}
    if len(shapes) == 1:
        return torch.zeros(shapes.pop(), dtype=torch.uint8), {}
    free = torch.export.Dim.DYNAMIC
    return torch.zeros(TRACED_SHAPE, dtype=torch.uint8), {1: free, 2: free}


def _traced(network: Network, header: Header) -> Any:
    (example, free), model = _example(header), network.model
    make_traceable(model)
    try:
        return converted(network, (example,), (free,), [INPUT], network.names)
    except Exception as error:  # Tracing runs the model's own code, which may raise anything.
        kind = f"{type(model.relation_head).__name__} on {type(model.detector).__name__}"
        cause = str(error).strip().partition("\n")[0]
        if torch.__version__ < OLDEST_TORCH:
            raise InputError(
                f"export needs torch {OLDEST_TORCH} or later; run: pip install -U torch torchvision"
            ) from error
        raise InputError(
            f"{header.path}: {kind} cannot be exported, as models on OWL-ViT, DETR, DN-DETR and "
            f"Mask2Former can. Tracing stopped with: {cause}"
        ) from error


def converted(
    module: nn.Module, examples: tuple, free: Any, inputs: Sequence[str], outputs: Sequence[str]
) -> Any:
    """The module as an ONNX model. `free` is `torch.export`'s `dynamic_shapes`."""
    with _quiet():
        program = torch.export.export(module.eval(), examples, dynamic_shapes=free, strict=False)
        names: dict = {"input_names": list(inputs), "output_names": list(outputs)}
        result: Any = torch.onnx.export(
            program, opset_version=OPSET, dynamo=True, optimize=False, verbose=False, **names
        )
    proto = result.model_proto
    for part in parts(proto):
        if hasattr(part, "metadata_props"):  # These hold stack traces, with the user's paths.
            del part.metadata_props[:]
    del proto.graph.value_info[:]
    return proto


def _write(proto: Any, header: Header, path: Path) -> None:
    import onnx

    onnx.helper.set_model_props(proto, header.metadata())
    sides = proto.graph.input[0].type.tensor_type.shape.dim
    for side, name in zip(sides[1:], ("height", "width"), strict=True):
        if side.dim_param:
            side.dim_param = name
    fold_constants(proto, path)


def fold_constants(proto: Any, path: Path) -> None:
    """Saves the graph at ONNX Runtime's basic level, which folds many times faster than torch."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath, options.log_severity_level = str(path), 3
    onnxruntime.InferenceSession(proto.SerializeToString(), options, ["CPUExecutionProvider"])
