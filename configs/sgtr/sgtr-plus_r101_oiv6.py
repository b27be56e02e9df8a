# SGTR+ on Open Images V6. Train detr_r101_oiv6 first.
_base_ = ["sgtr_r101_oiv6.py", "../_base_/models/sgtr-plus_changes.py"]

model = dict(relation_head=_base_.pop("plus_changes"))
