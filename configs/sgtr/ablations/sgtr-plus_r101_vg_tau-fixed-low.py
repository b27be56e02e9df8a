# Table 13, row 4: a fixed temperature of 0.003.
_base_ = "../sgtr-plus_r101_vg.py"

model = dict(relation_head=dict(neck=dict(temperature=dict(initial=3e-3, rate=0.0))))
