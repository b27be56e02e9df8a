# SGTR+ on Open Images V6. Train detr_r101_oiv6 first.
_base_ = "sgtr_r101_oiv6.py"

model = dict(
    relation_head=dict(
        num_decoder_layers=2,
        anchors=dict(type="EntityAnchors", temperature=dict(initial=1.0, rate=100.0)),
        decoder_layer=dict(indicator=dict(type="RoILookup")),
        copied_layers=1,  # Boxes correct their anchors here, so DETR's box layers do not fit.
        neck=dict(type="UnifiedAssembler", temperature=dict(initial=1.0, rate=100.0)),
    )
)
