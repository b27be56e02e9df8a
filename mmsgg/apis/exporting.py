"""Exporting a model to ONNX."""

from mmsgg.export.writing import export

__all__ = ["export"]
