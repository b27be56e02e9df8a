# Table 2, row 7: the indicators attend to the whole image.
_base_ = "../sgtr-plus_r101_vg.py"

model = dict(relation_head=dict(decoder_layer=dict(indicator=dict(type="ImageLookup"))))
