# Table 3, row 3: re-scoring and distillation, without logit adjustment.
_base_ = "../dsgg_r50_vg.py"

model = dict(decoder=dict(logit_adjust_tau=0.0))
