# Table 11: cRT, on DisAlign's schedule. Train sgtr_r101_vg first.
_base_ = "sgtr_r101_vg_disalign.py"

model = dict(retraining=dict(type="ClassifierRetraining"))
train_dataloader = dict(sampler=dict(type="ClassBalancedSampler"))
