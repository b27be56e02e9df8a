# What SGTR+ changes in SGTR's head. Two bases may not both set `model`, so a config takes this
# variable out of its `_base_`.
#
# At a rate of 3, the temperature needs at least 13,000 steps to fall from 1 to 0.04, about as many
# as the paper's plain learnt value. The default of 100 is for schedules of a few hundred steps.
plus_changes = dict(
    num_decoder_layers=2,
    anchors=dict(type="EntityAnchors", temperature=dict(initial=1.0, rate=3.0)),
    decoder_layer=dict(indicator=dict(type="RoILookup")),
    copied_layers=1,  # Boxes correct their anchors here, so DETR's box layers do not fit.
    neck=dict(type="UnifiedAssembler", temperature=dict(initial=1.0, rate=3.0)),
)
