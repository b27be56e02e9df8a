"""Exporting a model to ONNX, and checking the file against PyTorch."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.config import ConfigDict
from PIL import Image
from torch import Tensor

from mmsgg.errors import InputError
from mmsgg.export.network import INPUT, Network, flattened, output_names
from mmsgg.graph.files import replacing
from mmsgg.inference.backends.onnx import SUFFIX, parts, read_exported, require
from mmsgg.modelfile.loading import StoredModel, make_header, read_model
from mmsgg.models import SceneGraphModel

OPSET = 18
OLDEST_TORCH = "2.14"  # As the onnx extra asks. torch's version compares by its numbers.
# Odd sides, which no stride or window divides, so that every padding step is in the trace.
TRACED_SHAPE = 3, 421, 613
CHECKED_SIZES = (640, 480), (333, 500), (900, 160)
# Of the larger of 1 and the value. A mask threshold or a near tie may flip a few values outright.
TOLERANCE, AGREEING = 2e-3, 0.98


def export(model: str | Path, out: str | Path) -> dict[str, float]:
    """Writes `model` as one ONNX file, and only if it agrees with PyTorch at several sizes.

    Returns each output's largest difference in that check.
    """
    out = Path(out)
    if out.suffix.lower() != SUFFIX or out.is_dir():
        raise InputError(f"{out}: name a file that ends in {SUFFIX}")
    if Path(model).suffix.lower() == SUFFIX:
        raise InputError(f"{model} is exported already; give a model file or a checkpoint")
    require("onnx", "onnxruntime", "onnxscript")
    stored = read_model(model)
    original = stored.build().requires_grad_(False)
    with replacing(out) as partial:
        partial.touch()  # A folder that cannot be written should not cost a minute to find.
        _write(_traced(original, stored), stored, original, partial)
        return _check(stored, original, partial)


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


def _example(stored: StoredModel) -> tuple[Tensor, dict]:
    """The input to trace with, and its free axes: none if the pipeline makes one size of all."""
    pipeline = stored.build_pipeline()
    shapes = {pipeline({"img": _pattern(*size)})["inputs"].shape for size in CHECKED_SIZES}
    if len(shapes) == 1:
        return torch.zeros(shapes.pop(), dtype=torch.uint8), {}
    free = torch.export.Dim.DYNAMIC
    return torch.zeros(TRACED_SHAPE, dtype=torch.uint8), {1: free, 2: free}


def _traced(model: SceneGraphModel, stored: StoredModel) -> Any:
    example, free = _example(stored)
    try:
        with _quiet():
            program = torch.export.export(
                Network(model).eval(),
                (example,),
                dynamic_shapes=(free,),
                strict=False,
            )
            names: dict = {"input_names": [INPUT], "output_names": output_names(model)}
            converted: Any = torch.onnx.export(
                program, opset_version=OPSET, dynamo=True, optimize=False, verbose=False, **names
            )
    except Exception as error:  # Tracing runs the model's own code, which may raise anything.
        kind = f"{type(model.relation_head).__name__} on {type(model.detector).__name__}"
        cause = str(error).strip().partition("\n")[0]
        if torch.__version__ < OLDEST_TORCH:
            raise InputError(
                f"export needs torch {OLDEST_TORCH} or later; run: pip install -U torch torchvision"
            ) from error
        raise InputError(
            f"{stored.path}: {kind} cannot be exported, as models on OWL-ViT, DETR, DN-DETR and "
            f"Mask2Former can. Tracing stopped with: {cause}"
        ) from error
    return converted.model_proto


def _write(proto: Any, stored: StoredModel, model: SceneGraphModel, path: Path) -> None:
    import onnx
    import onnxruntime

    loader = {"dataset": {"pipeline": stored.config.pipeline}}
    header = make_header(ConfigDict(model=stored.config.model, test_dataloader=loader), model)
    for part in parts(proto):
        if hasattr(part, "metadata_props"):  # These hold stack traces, with the user's paths.
            del part.metadata_props[:]
    del proto.graph.value_info[:]
    onnx.helper.set_model_props(proto, header)
    sides = proto.graph.input[0].type.tensor_type.shape.dim
    for side, name in zip(sides[1:], ("height", "width"), strict=True):
        if side.dim_param:
            side.dim_param = name
    # The basic level folds constants into standard operators, many times faster than torch does.
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath, options.log_severity_level = str(path), 3
    onnxruntime.InferenceSession(proto.SerializeToString(), options, ["CPUExecutionProvider"])


@torch.inference_mode()
def _check(stored: StoredModel, model: SceneGraphModel, path: Path) -> dict[str, float]:
    """Reads the file as `predict` will, and runs it beside the model's ordinary path."""
    _, exported = read_exported(path)
    pipeline, largest = stored.build_pipeline(), dict[str, float]()
    for width, height in CHECKED_SIZES:
        packed = pipeline({"img": _pattern(width, height)})
        batch = model.data_preprocessor({name: [value] for name, value in packed.items()})
        ((queries, _, candidates, _),) = model.propose(batch["inputs"], batch["data_samples"])
        outputs = exported.run_session(packed["inputs"])
        for name, expected in flattened(model, queries, candidates).items():
            errors = _errors(outputs[name], expected)
            if (errors <= TOLERANCE).float().mean() < AGREEING:
                raise InputError(
                    f"{stored.path}: the exported {name} differ from PyTorch's by up to "
                    f"{errors.max():.2g} on a {width}x{height} picture, so nothing was written"
                )
            largest[name] = max(largest.get(name, 0), float(errors.max()))
    return largest


def _errors(values: Tensor, expected: Tensor) -> Tensor:
    if values.shape != expected.shape:
        return torch.tensor([torch.inf])
    return (values - expected).abs() / expected.abs().clamp(min=1)


def _pattern(width: int, height: int) -> np.ndarray:
    """Patches of colour, which give a detector edges to respond to."""
    patches = np.random.default_rng(0).integers(256, size=(5, 6, 3), dtype=np.uint8)
    return np.array(Image.fromarray(patches).resize((width, height), Image.Resampling.NEAREST))
