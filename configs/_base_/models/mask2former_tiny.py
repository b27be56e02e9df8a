# A Mask2Former small enough to learn the built-in scenes from nothing, on a CPU, in minutes.
_base_ = "mask2former_r50.py"

_attention = dict(embed_dims=64, num_heads=4)
_ffn = dict(embed_dims=64, feedforward_channels=128)

model = dict(
    pretrained=None,
    data_preprocessor=dict(pad_size_divisor=8),
    detector=dict(
        backbone=dict(
            _delete_=True,
            type="ResNet",
            depth=18,
            base_channels=16,
            num_stages=2,
            strides=(1, 2),
            dilations=(1, 1),
            out_indices=(0, 1),
            norm_eval=False,
        ),
        panoptic_head=dict(
            in_channels=[16, 32],
            feat_channels=64,
            out_channels=32,
            num_queries=16,
            num_transformer_feat_level=1,
            pixel_decoder=dict(
                strides=[4, 8],
                norm_cfg=dict(type="GN", num_groups=8),
                encoder=dict(
                    num_layers=1,
                    layer_cfg=dict(self_attn_cfg=dict(_attention, num_levels=1), ffn_cfg=_ffn),
                ),
                positional_encoding=dict(num_feats=32, temperature=20),
            ),
            positional_encoding=dict(num_feats=32, temperature=20),
            transformer_decoder=dict(
                num_layers=3,
                layer_cfg=dict(self_attn_cfg=_attention, cross_attn_cfg=_attention, ffn_cfg=_ffn),
            ),
        ),
        train_cfg=dict(num_points=None),
    ),
)
del _attention, _ffn
