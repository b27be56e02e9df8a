"""Runs an exported model in ONNX Runtime, without torch. Its metadata is a model file's header."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from mmsgg.errors import InputError
from mmsgg.graph.arrays import Columns, Relations
from mmsgg.inference.backends import Capabilities, Prepared, Proposals, Request, Sizes
from mmsgg.inference.decoder import GraphDecoder
from mmsgg.inference.panoptic import PanopticRule
from mmsgg.inference.postprocessing import Postprocessor
from mmsgg.modelfile.header import Header, naming_file, read_header

SUFFIX = ".onnx"
MAX_BYTES = 2**31 - 1  # The limit of the format.
INPUT = "pixels"
OUTPUTS = "probabilities", "boxes", "features", "pairs", "predicate_logits", "pair_weights"
MASK_OUTPUTS = "mask_embeddings", "mask_features"


class OnnxBackend:
    """Reads a file that `export` wrote, with the checks of a model file."""

    batch_pixels = 1

    def __init__(self, path: Path, device: Any = None, fast: bool | None = None) -> None:
        if device is not None and str(device) != "cpu":
            raise InputError(f"{path}: an ONNX file runs on the CPU, not on {device!r}")
        if fast:
            raise InputError(f"{path}: an ONNX file runs as it was exported, and has no fast mode")
        with naming_file(path):
            if path.stat().st_size > MAX_BYTES:
                raise InputError("it is larger than 2 GB, which no ONNX file is")
            data = path.read_bytes()
            self.header = read_header(path, _checked_header(data))
            self.session = open_session(data)
        masks = any(output.name in MASK_OUTPUTS for output in self.session.get_outputs())
        self.outputs = [*OUTPUTS, *MASK_OUTPUTS * masks]
        self.postprocessor = stored_postprocessor(self.header)
        with self.header.naming_faults("does not build"):  # As `LayoutHead.capabilities` has it.
            calibrated = self.header.config["model"]["relation_head"].get("adapts") is False
        self.capabilities = Capabilities(masks=masks, calibrated=calibrated)

    def __call__(self, images: Sequence[Prepared], request: Request) -> Iterator[Proposals]:
        for image in images:
            try:
                arrays = self.session.run(self.outputs, {INPUT: image.pixels})
                outputs = dict(zip(self.outputs, arrays, strict=True))
                self._check_sizes(outputs)
                proposals = to_proposals(outputs, image.sizes)
            except Exception as error:  # ONNX Runtime's errors have no base class of their own.
                raise InputError(
                    f"{self.header.path} does not run as its header says: {error}"
                ) from error
            yield proposals

    def _check_sizes(self, outputs: Mapping[str, np.ndarray]) -> None:
        names = self.header.vocabulary
        count, classes = outputs["probabilities"].shape
        sizes = classes, outputs["predicate_logits"].shape[1]
        if sizes != (len(names.entities), len(names.predicates)):
            raise ValueError(f"it has {sizes[0]} classes and {sizes[1]} predicates")
        if outputs["pairs"].max(initial=-1) >= count:
            raise ValueError(f"its pairs point past its {count} entities")


def to_proposals(outputs: Mapping[str, np.ndarray], sizes: Sizes) -> Proposals:
    """From an exported network's outputs, by their names."""
    probabilities, extents, features, pairs, logits, weights = (outputs[name] for name in OUTPUTS)
    best = {"labels": probabilities.argmax(1), "scores": probabilities.max(1)}
    entities = Columns(**best, extents=extents, features=features)
    if MASK_OUTPUTS[0] in outputs:
        embeddings, maps = (outputs[name] for name in MASK_OUTPUTS)
        entities = entities.having(mask_logits=np.tensordot(embeddings, maps, 1))
    return Proposals(entities, Relations(pairs=pairs, logits=logits, weights=weights), sizes)


def stored_postprocessor(header: Header) -> Postprocessor:
    """What `SceneGraphModel.postprocessor` gives, from the header alone."""
    model, names = header.config["model"], header.vocabulary
    with header.naming_faults("does not build"):
        settings = dict(model["decoder"])
        if settings.pop("type") == GraphDecoder.__name__:
            decoder = GraphDecoder(**settings)
        else:
            decoder = import_module("mmsgg.modelfile.safe_config").stored_decoder(header)
        keys = model["adapter"].keys() & {field.name for field in fields(PanopticRule)}
        limits: dict = {key: float(model["adapter"][key]) for key in keys}
        rule = PanopticRule(**limits).naming(names)
    return Postprocessor(decoder, np.array(header.predicate_counts, np.float32), rule)


def _checked_header(data: bytes) -> dict[str, str]:
    """The metadata of a graph that reaches nothing outside its own file."""
    import onnx
    from google.protobuf.message import DecodeError

    try:
        proto = onnx.ModelProto.FromString(data)
    except DecodeError as error:
        raise InputError("it is damaged, or is not an ONNX file") from error
    for part in parts(proto):
        if isinstance(part, onnx.TensorProto) and (part.external_data or part.data_location):
            raise InputError(f"its tensor {part.name!r} would be read from another file")
        # Some vendors' operators load files.
        if isinstance(part, onnx.NodeProto) and part.domain not in ("", "ai.onnx"):
            raise InputError(f"its operator {part.domain}.{part.op_type} is not standard ONNX")
    return {entry.key: entry.value for entry in proto.metadata_props}


def parts(message: Any) -> Iterator[Any]:
    """A protobuf message and all the messages inside it."""
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for each in [value] if hasattr(value, "ListFields") else value:
                yield from parts(each)


def open_session(data: bytes | Path, pooled: bool = True) -> Any:
    """An ONNX Runtime session on the CPU, with all cores unless OMP_NUM_THREADS says fewer."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    threads = os.environ.get("OMP_NUM_THREADS", "")
    options.intra_op_num_threads = int(threads) if threads.isdecimal() else 0
    # Each session would keep a pool of its own, which is a quarter of the built-in model's memory.
    options.enable_cpu_mem_arena = options.enable_mem_pattern = pooled
    options.log_severity_level = 4  # Errors are raised, and need not be printed as well.
    # Spinning threads would take the cores from the decoder, which runs between two images.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        return onnxruntime.InferenceSession(data, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise InputError(f"ONNX Runtime cannot load it: {error}") from error
