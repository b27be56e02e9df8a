"""DSGG (Hayder and He, CVPR 2024): a dense pair head and sub-graph matching."""
