# Table 3, row 1: no re-scoring, distillation or logit adjustment.
_base_ = "dsgg_r50_vg_rescoring-only.py"

model = dict(decoder=dict(rescoring=False))
