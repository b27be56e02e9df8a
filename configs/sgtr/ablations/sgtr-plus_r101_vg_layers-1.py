# Table 4: 1 decoder layer.
_base_ = "../sgtr-plus_r101_vg.py"

model = dict(relation_head=dict(num_decoder_layers=1))
