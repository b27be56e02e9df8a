"""Checkpoints as their authors released them, to model files.

This package knows no method. A config's `converter` names a `Converter`, which lives in its
method's folder.
"""
