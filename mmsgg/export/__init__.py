"""Writing a model as ONNX."""

import mmsgg.registry  # noqa: F401
