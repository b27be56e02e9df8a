# Table 1, row 5: the indicators serve as the entities.
_base_ = "../sgtr_r101_vg.py"

model = dict(relation_head=dict(neck=dict(type="NoAssembler")))
