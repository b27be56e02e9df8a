"""Scoring a trained model."""

from mmsgg.engine.testing import score

__all__ = ["score"]
