# Table 4: 6 decoder layers.
_base_ = "../sgtr-plus_r101_vg.py"

model = dict(relation_head=dict(num_decoder_layers=6))
