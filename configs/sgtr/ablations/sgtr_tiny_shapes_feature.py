# Table 3, row 2: links by the likeness of features, as in HOTR.
_base_ = "../sgtr_tiny_shapes.py"

model = dict(relation_head=dict(neck=dict(type="FeatureAssembler")))
