"""Reading and running an exported model. Its metadata is a model file's header."""

from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import msgspec
import torch
from mmdet.structures import SampleList
from torch import Tensor

from mmsgg.errors import InputError
from mmsgg.export.network import INPUT, output_names, proposal
from mmsgg.modelfile.loading import StoredModel, read_header
from mmsgg.models import SceneGraphModel

SUFFIX = ".onnx"
MAX_BYTES = 2**31 - 1  # The limit of the format.


def require(*modules: str) -> None:
    """Imports the packages of the `onnx` extra, or says how to get them."""
    for module in modules:
        try:
            import_module(module)
        except ImportError as error:
            raise InputError(
                f"ONNX needs {module}; run: pip install onnx onnxruntime onnxscript"
            ) from error


class ExportedModel(SceneGraphModel):
    """A model whose network is an ONNX Runtime `session`. It decodes as the original does."""

    session: Any
    path: Path

    def run_session(self, pixels: Tensor) -> dict[str, Tensor]:
        names = list(output_names(self))
        arrays = self.session.run(names, {INPUT: pixels.numpy()})
        return dict(zip(names, map(torch.from_numpy, arrays), strict=True))

    def test_step(self, data: dict) -> SampleList:
        for pixels, sample in zip(data["inputs"], data["data_samples"], strict=True):
            try:
                self.decode(*proposal(self, self.run_session(pixels), pixels, sample))
            except InputError:
                raise
            except Exception as error:  # ONNX Runtime's errors have no base class of their own.
                raise InputError(f"{self.path} does not run as its header says: {error}") from error
        return data["data_samples"]


class _Header(StoredModel):
    def load_into(self, model: SceneGraphModel) -> None:
        """The weights are the session's, so these can go."""
        model.set_vocabulary(self.vocabulary, self.predicate_counts)
        model.detector.to("meta")
        model.relation_head.to("meta")


def read_exported(path: Path) -> tuple[StoredModel, ExportedModel]:
    """Reads a file that `export` wrote, with the checks of a model file."""
    require("onnx", "onnxruntime")
    if not path.is_file():
        raise InputError(f"{path}: no such model file")
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError("it is larger than 2 GB, which no ONNX file is")
        data = path.read_bytes()
        stored = _Header(path, *read_header(_checked_header(data)), weights={})
        session = _session(data)
    except (msgspec.MsgspecError, RecursionError) as error:
        raise InputError(f"{path} is damaged, or is not a model file: {error}") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    model: Any = stored.build()
    model.__class__, model.session, model.path = ExportedModel, session, path
    return stored, model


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


def _session(data: bytes) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 4  # Errors are raised, and need not be printed as well.
    # Spinning threads would take the cores from the decoder, which runs between two pictures.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        return onnxruntime.InferenceSession(data, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise InputError(f"ONNX Runtime cannot load it: {error}") from error
