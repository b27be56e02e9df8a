# Table 3, row 1: links by the distance between centres, as in AS-Net.
_base_ = "../sgtr_tiny_shapes.py"

model = dict(relation_head=dict(neck=dict(type="CentreAssembler")))
