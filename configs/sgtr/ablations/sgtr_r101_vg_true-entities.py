# Fig. 9: the predicate nodes are decoded from the true entities.
_base_ = "../sgtr_r101_vg.py"

model = dict(relation_head=dict(true_entities=dict(type="TrueEntities")))
