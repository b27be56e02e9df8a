"""SGTR (Li et al., CVPR 2022) and SGTR+ (TPAMI 2024): one head, with parts that a config picks.

The head passes each part `embed_dims`, and whichever other sizes its kind needs.
"""

from mmsgg.models.heads.sgtr import anchors, decoders, lookups, queries, true_entities
from mmsgg.models.heads.sgtr.head import SGTRHead

__all__ = ["SGTRHead", "anchors", "decoders", "lookups", "queries", "true_entities"]
