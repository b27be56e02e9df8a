# Table 1, row 4: holistic queries and the shared decoder.
_base_ = "sgtr_r101_vg_shared.py"

model = dict(relation_head=dict(queries=dict(type="HolisticQueries")))
