# Table 4: 0 layers in the predicate encoder.
_base_ = "../sgtr-plus_r101_vg.py"

model = dict(relation_head=dict(num_encoder_layers=0))
