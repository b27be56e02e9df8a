# Table 13, row 2: a learnt temperature that starts at 0.003.
_base_ = "../sgtr-plus_r101_vg.py"

model = dict(relation_head=dict(neck=dict(temperature=dict(initial=3e-3))))
