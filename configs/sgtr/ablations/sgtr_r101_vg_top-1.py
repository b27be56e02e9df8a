# Table 12: K = 1. It changes only prediction, so test the weights of 160 nodes with it.
_base_ = "sgtr_r101_vg_queries-160.py"

model = dict(relation_head=dict(top_k=1))
