# SGTR+ on Visual Genome. Train detr_r101_vg first.
_base_ = ["sgtr_r101_vg.py", "../_base_/models/sgtr-plus_changes.py"]

model = dict(relation_head=_base_.pop("plus_changes"))
param_scheduler = _base_.param_scheduler
param_scheduler[1].milestones = [50_000, 120_000]
