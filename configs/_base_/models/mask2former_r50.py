# mmdet's Mask2Former on a ResNet-50, from its published COCO panoptic weights. A method's config
# adds the relation head.
_attention = dict(embed_dims=256, num_heads=8, dropout=0.0, batch_first=True)
_position = dict(num_feats=128, normalize=True)

model = dict(
    type="SceneGraphModel",
    data_preprocessor=dict(
        type="DetDataPreprocessor",
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        pad_size_divisor=32,
    ),
    pretrained=dict(
        type="MMDetMask2Former",
        checkpoint="https://download.openmmlab.com/mmdetection/v3.0/mask2former/"
        "mask2former_r50_8xb2-lsj-50e_coco-panoptic/"
        "mask2former_r50_8xb2-lsj-50e_coco-panoptic_20230118_125535-54df384a.pth",
    ),
    adapter=dict(type="Mask2FormerAdapter", recompute=True),
    detector=dict(
        type="Mask2Former",
        backbone=dict(
            type="ResNet", depth=50, norm_cfg=dict(type="BN", requires_grad=False), norm_eval=True
        ),
        panoptic_head=dict(
            type="Mask2FormerHead",
            in_channels=[256, 512, 1024, 2048],
            feat_channels=256,
            out_channels=256,
            num_queries=100,
            pixel_decoder=dict(
                type="MSDeformAttnPixelDecoder",
                encoder=dict(
                    num_layers=6,
                    layer_cfg=dict(
                        self_attn_cfg=dict(_attention, num_levels=3, num_points=4),
                        ffn_cfg=dict(embed_dims=256, feedforward_channels=1024),
                    ),
                ),
                positional_encoding=_position,
            ),
            positional_encoding=_position,
            transformer_decoder=dict(
                num_layers=9,
                layer_cfg=dict(
                    self_attn_cfg=_attention,
                    cross_attn_cfg=_attention,
                    ffn_cfg=dict(embed_dims=256, feedforward_channels=2048),
                ),
            ),
            loss_cls=dict(type="CrossEntropyLoss", loss_weight=2.0),
            loss_mask=dict(type="CrossEntropyLoss", use_sigmoid=True, loss_weight=5.0),
            loss_dice=dict(type="DiceLoss", naive_dice=True, eps=1.0, loss_weight=5.0),
        ),
        train_cfg=dict(
            num_points=12544,
            oversample_ratio=3.0,
            importance_sample_ratio=0.75,
            assigner=dict(
                type="HungarianAssigner",
                match_costs=[
                    dict(type="ClassificationCost", weight=2.0),
                    dict(type="CrossEntropyLossCost", weight=5.0),
                    dict(type="DiceCost", weight=5.0, pred_act=True, eps=1.0),
                ],
            ),
            sampler=dict(type="MaskPseudoSampler"),
        ),
    ),
)
del _attention, _position
