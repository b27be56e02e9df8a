# Table 2, row 4, and Table 3, row 4: unified assembling.
_base_ = "../sgtr_r101_vg.py"

model = dict(relation_head=dict(neck=dict(type="UnifiedAssembler", temperature=dict(rate=3.0))))
