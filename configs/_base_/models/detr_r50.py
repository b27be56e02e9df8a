# DETR on an ImageNet ResNet-50. A method's config adds the relation head.
_dropout = dict(type="Dropout", drop_prob=0.1)
_attention = dict(embed_dims=256, num_heads=8, dropout_layer=_dropout)
_ffn = dict(embed_dims=256, feedforward_channels=2048, dropout_layer=_dropout)

model = dict(
    type="SceneGraphModel",
    data_preprocessor=dict(
        type="DetDataPreprocessor", mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375]
    ),
    pretrained=dict(type="HubBackbone", repo="timm/resnet50.tv_in1k"),
    adapter=dict(type="DETRAdapter"),
    detector=dict(
        type="DETR",
        num_queries=100,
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
        positional_encoding=dict(num_feats=128, normalize=True),
        encoder=dict(num_layers=6, layer_cfg=dict(self_attn_cfg=_attention, ffn_cfg=_ffn)),
        decoder=dict(
            num_layers=6,
            layer_cfg=dict(self_attn_cfg=_attention, cross_attn_cfg=_attention, ffn_cfg=_ffn),
        ),
        bbox_head=dict(
            type="DETRHead",
            embed_dims=256,
            loss_cls=dict(
                type="CrossEntropyLoss", bg_cls_weight=0.1, class_weight=1.0, loss_weight=1.0
            ),
            loss_bbox=dict(type="L1Loss", loss_weight=5.0),
            loss_iou=dict(type="GIoULoss", loss_weight=2.0),
        ),
        train_cfg=dict(
            assigner=dict(
                type="HungarianAssigner",
                match_costs=[
                    dict(type="ClassificationCost", weight=1.0),
                    dict(type="BBoxL1Cost", weight=5.0, box_format="xywh"),
                    dict(type="IoUCost", iou_mode="giou", weight=2.0),
                ],
            )
        ),
    ),
)
del _dropout, _attention, _ffn
