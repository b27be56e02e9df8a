# Table 1, row 2: one learnt vector for each node, not built from the entities.
_base_ = "../sgtr_r101_vg.py"

model = dict(relation_head=dict(queries=dict(type="HolisticQueries")))
