# Table 13, row 3: a fixed temperature of 1.
_base_ = "../sgtr-plus_tiny_shapes.py"

model = dict(relation_head=dict(neck=dict(temperature=dict(rate=0.0))))
