# DN-DETR on an ImageNet ResNet-50. A method's config adds the relation head.
_ffn = dict(embed_dims=256, feedforward_channels=2048, act_cfg=dict(type="PReLU"))

model = dict(
    type="SceneGraphModel",
    data_preprocessor=dict(
        type="DetDataPreprocessor", mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375]
    ),
    pretrained=dict(type="HubBackbone", repo="timm/resnet50.tv_in1k"),
    adapter=dict(type="DNDETRAdapter"),
    detector=dict(
        type="DNDETR",
        num_queries=100,
        num_groups=5,
        backbone=dict(
            type="ResNet",
            depth=50,
            out_indices=(3,),
            frozen_stages=1,
            norm_cfg=dict(type="BN", requires_grad=False),
            norm_eval=True,
        ),
        neck=dict(
            type="ChannelMapper", in_channels=[2048], out_channels=256, kernel_size=1, act_cfg=None
        ),
        positional_encoding=dict(num_feats=128, temperature=20, normalize=True),
        encoder=dict(
            num_layers=6,
            layer_cfg=dict(self_attn_cfg=dict(embed_dims=256, num_heads=8), ffn_cfg=_ffn),
        ),
        decoder=dict(
            num_layers=6,
            layer_cfg=dict(
                self_attn_cfg=dict(embed_dims=256, num_heads=8, cross_attn=False),
                cross_attn_cfg=dict(embed_dims=256, num_heads=8, cross_attn=True),
                ffn_cfg=_ffn,
            ),
        ),
        bbox_head=dict(
            type="DABDETRHead",
            embed_dims=256,
            loss_cls=dict(type="FocalLoss", gamma=2.0, alpha=0.25, loss_weight=1.0),
            loss_bbox=dict(type="L1Loss", loss_weight=5.0),
            loss_iou=dict(type="GIoULoss", loss_weight=2.0),
        ),
        train_cfg=dict(
            assigner=dict(
                type="HungarianAssigner",
                match_costs=[
                    dict(type="FocalLossCost", weight=2.0, eps=1e-8),
                    dict(type="BBoxL1Cost", weight=5.0, box_format="xywh"),
                    dict(type="IoUCost", iou_mode="giou", weight=2.0),
                ],
            )
        ),
    ),
)
del _ffn
