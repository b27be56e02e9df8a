# Table 2, row 8: two decoder layers.
_base_ = "../sgtr_r101_vg.py"

model = dict(relation_head=dict(num_decoder_layers=2))
