"""EGTR (Im et al., CVPR 2024): relations from the self-attention of a detector's decoder."""
