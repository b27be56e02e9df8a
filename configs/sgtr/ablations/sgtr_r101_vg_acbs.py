# Table 11: ACBS, on DisAlign's schedule. Train sgtr_r101_vg first.
_base_ = "sgtr_r101_vg_disalign.py"

model = dict(retraining=dict(type="AlternatingRetraining"))
train_dataloader = dict(sampler=dict(type="AlternatingSampler"))
custom_hooks = [dict(type="AlternatingHook")]
find_unused_parameters = True  # One classifier rests in each epoch.
