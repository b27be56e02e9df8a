# Table 2, row 5: anchors that are learnt, not taken from the entities.
_base_ = "../sgtr-plus_r101_vg.py"

model = dict(relation_head=dict(anchors=dict(_delete_=True, type="LearntAnchors")))
