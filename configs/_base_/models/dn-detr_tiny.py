# A DN-DETR small enough to learn the built-in scenes from nothing, on a CPU, in minutes.
_base_ = "dn-detr_r50.py"

_attention = dict(embed_dims=64, num_heads=4)
_ffn = dict(embed_dims=64, feedforward_channels=128, act_cfg=dict(type="ReLU"))

model = dict(
    pretrained=None,
    detector=dict(
        num_queries=16,
        num_groups=2,
        backbone=dict(
            _delete_=True,
            type="ResNet",
            depth=18,
            base_channels=16,
            num_stages=2,
            strides=(1, 2),
            dilations=(1, 1),
            out_indices=(1,),
            norm_eval=False,
        ),
        neck=dict(in_channels=[32], out_channels=64),
        positional_encoding=dict(num_feats=32),
        encoder=dict(num_layers=1, layer_cfg=dict(self_attn_cfg=_attention, ffn_cfg=_ffn)),
        decoder=dict(
            num_layers=2,
            layer_cfg=dict(self_attn_cfg=_attention, cross_attn_cfg=_attention, ffn_cfg=_ffn),
        ),
        bbox_head=dict(embed_dims=64),
    ),
)
del _attention, _ffn
