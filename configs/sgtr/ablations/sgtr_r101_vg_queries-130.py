# Table 12: 130 predicate nodes.
_base_ = "../sgtr_r101_vg.py"

model = dict(relation_head=dict(num_queries=130))
