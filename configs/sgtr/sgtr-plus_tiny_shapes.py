# SGTR+ on the built-in scenes, from nothing, in a few minutes on a CPU.
_base_ = "sgtr_tiny_shapes.py"

model = dict(
    relation_head=dict(
        anchors=dict(type="EntityAnchors", temperature=dict(initial=0.1, rate=5.0)),
        decoder_layer=dict(indicator=dict(type="RoILookup", size=3)),
        neck=dict(type="UnifiedAssembler", temperature=dict(initial=1.0, rate=10.0)),
    )
)
