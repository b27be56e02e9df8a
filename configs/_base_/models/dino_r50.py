# DINO with four scales on an ImageNet ResNet-50. A method's config adds the relation head.
_base_ = "dn-detr_r50.py"

_ffn = dict(embed_dims=256, feedforward_channels=2048)
_deformable = dict(embed_dims=256, num_levels=4, dropout=0.0)

model = dict(
    adapter=dict(type="DINOAdapter"),
    detector=dict(
        _delete_=True,
        type="DINO",
        # mmdet has 900. A dense head's work grows with the square of this number.
        num_queries=300,
        with_box_refine=True,
        as_two_stage=True,
        backbone={**_base_.model.detector.backbone, "out_indices": (1, 2, 3)},
        neck=dict(
            type="ChannelMapper",
            in_channels=[512, 1024, 2048],
            out_channels=256,
            kernel_size=1,
            act_cfg=None,
            norm_cfg=dict(type="GN", num_groups=32),
            num_outs=4,
        ),
        positional_encoding=dict(num_feats=128, temperature=20, normalize=True),
        encoder=dict(num_layers=6, layer_cfg=dict(self_attn_cfg=_deformable, ffn_cfg=_ffn)),
        decoder=dict(
            num_layers=6,
            return_intermediate=True,
            post_norm_cfg=None,
            layer_cfg=dict(
                self_attn_cfg=dict(embed_dims=256, num_heads=8),
                cross_attn_cfg=_deformable,
                ffn_cfg=_ffn,
            ),
        ),
        bbox_head={**_base_.model.detector.bbox_head, "type": "DINOHead"},
        dn_cfg=dict(group_cfg=dict(dynamic=True, num_dn_queries=100)),
        train_cfg=_base_.model.detector.train_cfg,
    ),
)
del _ffn, _deformable
