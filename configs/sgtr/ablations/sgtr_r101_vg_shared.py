# Table 1, row 3: one cross-attention on the image for all three parts.
_base_ = "../sgtr_r101_vg.py"

model = dict(relation_head=dict(decoder_layer=dict(_delete_=True, type="SharedLayer")))
