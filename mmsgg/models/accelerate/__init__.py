"""Faster forms of mmdet's layers, and mixed precision."""
