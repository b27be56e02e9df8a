# Table 8, the starred row, read as bi-level resampling.
_base_ = "../sgtr-plus_r101_gqa.py"

train_dataloader = dict(sampler=dict(type="BiLevelSampler", threshold=0.2, drop_rate=1.5))
