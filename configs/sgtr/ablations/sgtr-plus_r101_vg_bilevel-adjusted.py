# Table 6: bi-level resampling and logit adjustment, whose weight the paper does not give.
_base_ = "sgtr-plus_r101_vg_bilevel.py"

model = dict(decoder=dict(logit_adjust_tau=0.1))
