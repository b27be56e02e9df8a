# Deformable DETR with four scales, one stage and no box refinement, on an ImageNet ResNet-50.
_base_ = "dn-detr_r50.py"

_ffn = dict(
    embed_dims=256, feedforward_channels=1024, dropout_layer=dict(type="Dropout", drop_prob=0.1)
)
_deformable = dict(embed_dims=256, num_levels=4, dropout=0.1)

model = dict(
    adapter=dict(type="DeformableDETRAdapter"),
    detector=dict(
        _delete_=True,
        type="DeformableDETR",
        num_queries=200,
        backbone={**_base_.model.detector.backbone, "out_indices": (1, 2, 3)},
        neck=dict(
            type="ChannelMapper",
            in_channels=[512, 1024, 2048],
            out_channels=256,
            kernel_size=1,
            bias=True,
            act_cfg=None,
            norm_cfg=dict(type="GN", num_groups=32),
            num_outs=4,
        ),
        positional_encoding=dict(num_feats=128, normalize=True, offset=-0.5),
        encoder=dict(num_layers=6, layer_cfg=dict(self_attn_cfg=_deformable, ffn_cfg=_ffn)),
        decoder=dict(
            num_layers=6,
            post_norm_cfg=None,
            layer_cfg=dict(
                self_attn_cfg=dict(embed_dims=256, num_heads=8, proj_drop=0.1),
                cross_attn_cfg=_deformable,
                ffn_cfg=_ffn,
            ),
        ),
        bbox_head=dict(
            _base_.model.detector.bbox_head,
            type="DeformableDETRHead",
            loss_cls=dict(type="FocalLoss", gamma=2.0, alpha=0.25, loss_weight=2.0),
        ),
        train_cfg=_base_.model.detector.train_cfg,
    ),
)
del _ffn, _deformable
