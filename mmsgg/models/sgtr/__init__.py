"""SGTR (Li et al., CVPR 2022) and SGTR+ (TPAMI 2024): one head, with parts that a config picks.

The head passes each part `embed_dims`, and whichever other sizes its kind needs.
"""
