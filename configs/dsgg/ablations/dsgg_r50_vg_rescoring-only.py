# Table 3, row 2: re-scoring, without distillation or logit adjustment.
_base_ = "dsgg_r50_vg_no-adjustment.py"

model = dict(relation_head=dict(relation_filter=None))
