# For Table 11's "modified" bi-level resampling, which is never defined: no triplet is masked.
_base_ = "sgtr_r101_vg_bilevel.py"

train_dataloader = dict(sampler=dict(drop_rate=0.0))
