# SGTR on DETR with a ResNet-101, with the released code's settings for Visual Genome.
_base_ = "detr_r50.py"

model = dict(
    detector=dict(
        backbone=dict(depth=101),
        bbox_head=dict(loss_bbox=dict(loss_weight=1.0), loss_iou=dict(loss_weight=1.0)),
    ),
    frozen=[
        "detector.backbone",
        "detector.neck",
        "detector.encoder",
        "detector.decoder",
        "detector.query_embedding",
    ],
    relation_head=dict(
        type="SGTRHead",
        num_queries=180,
        num_encoder_layers=3,
        num_decoder_layers=6,
        layer_cfg=dict(num_heads=8, feedforward_dims=2048, dropout=0.1),
        queries=dict(type="EntityAwareQueries"),
        decoder_layer=dict(type="StructuralLayer", indicator=dict(type="EntityLookup")),
        copied_layers=4,
        neck=dict(type="RuleAssembler"),
        top_k=3,
        assigner=dict(
            type="TripletAssigner",
            top_k=25,
            match_costs=[
                dict(type="PredicateCost", weight=1.0),
                dict(type="CentreCost", weight=0.6),
                dict(type="EndClassCost", weight=0.5),
                dict(type="EndL1Cost", weight=0.6),
                dict(type="EndGIoUCost", weight=1.0),
                dict(type="LinkCost", weight=0.01),
            ],
        ),
        # The released code scales the usual focal loss by 180 queries over 50 predicates.
        loss_predicate=dict(type="PredicateFocalLoss", alpha=0.25, gamma=2.0, loss_weight=3.6),
        loss_ends=dict(type="TripletEndLoss", class_weight=0.3, l1_weight=0.5, giou_weight=0.5),
    ),
    decoder=dict(type="GraphDecoder", logit_adjust_tau=0.0, nms_iou=0.8),
)
