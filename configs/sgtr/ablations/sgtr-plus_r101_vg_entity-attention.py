# Table 2, row 6: SGTR's indicator decoder. The paper's timing suggests its six layers too.
_base_ = "../sgtr-plus_r101_vg.py"

model = dict(
    relation_head=dict(
        num_decoder_layers=6, decoder_layer=dict(indicator=dict(type="EntityLookup"))
    )
)
