# Table 6: bi-level resampling.
_base_ = "../sgtr-plus_r50_vg.py"

train_dataloader = dict(sampler=dict(type="BiLevelSampler", threshold=0.2, drop_rate=1.5))
