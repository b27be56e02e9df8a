# Table 2, row 3: rule-based assembling.
_base_ = "../sgtr-plus_r101_vg.py"

model = dict(relation_head=dict(neck=dict(_delete_=True, type="RuleAssembler")))
