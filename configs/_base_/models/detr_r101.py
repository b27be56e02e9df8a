# SGTR's DETR: a ResNet-101, and dropout on the attention weights and the hidden layers too.
_base_ = "detr_r50.py"

_attention = dict(attn_drop=0.1)
# mmcv applies `ffn_drop` after both linear layers, so nothing more follows the second.
_ffn = dict(ffn_drop=0.1, dropout_layer=None)

model = dict(
    detector=dict(
        backbone=dict(depth=101),
        encoder=dict(layer_cfg=dict(self_attn_cfg=_attention, ffn_cfg=_ffn)),
        decoder=dict(
            layer_cfg=dict(self_attn_cfg=_attention, cross_attn_cfg=_attention, ffn_cfg=_ffn)
        ),
    )
)
del _attention, _ffn
