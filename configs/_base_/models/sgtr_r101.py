# SGTR on DETR with a ResNet-101, with the released code's settings for Visual Genome.
_base_ = "detr_r101.py"

model = dict(
    detector=dict(bbox_head=dict(loss_bbox=dict(loss_weight=1.0), loss_iou=dict(loss_weight=1.0))),
    frozen=["detector.backbone"],
    fixed=["detector.encoder", "detector.decoder"],
    relation_head=dict(
        type="SGTRHead",
        num_queries=180,
        num_encoder_layers=3,
        num_decoder_layers=6,
        layer_cfg=dict(num_heads=8, feedforward_dims=2048, dropout=0.1, inner_dropout=0.1),
        detach_features=True,
        code_boxes=False,
        queries=dict(type="CentreAwareQueries"),
        decoder_layer=dict(type="StructuralLayer", indicator=dict(type="EntityLookup")),
        share_layers=True,
        centre_layers=1,
        copied_layers=4,
        neck=dict(type="RuleAssembler"),
        top_k=3,
        predicates_per_node=1,
        pool_predicates=True,
        max_pair_overlap=0.95,
        assigner=dict(
            type="TripletAssigner",
            top_k=25,
            match_costs=[
                dict(type="PredicateCost", weight=1.0, softmax=True),
                dict(type="CentreCost", weight=0.6),
                dict(type="EndClassCost", weight=0.5),
                dict(type="EndL1Cost", weight=0.6),
                dict(type="EndGIoUCost", weight=1.0),
                dict(type="LinkCost", weight=0.01),
            ],
        ),
        loss_predicate=dict(
            type="PredicateFocalLoss", scale_by_nodes=True, auxiliary_weight=1.0, prior=0.5
        ),
        loss_ends=dict(type="TripletEndLoss", class_weight=0.3, l1_weight=0.5, giou_weight=0.5),
    ),
    # The authors' threshold is 0.8, on an overlap that reads far higher than the IoU.
    decoder=dict(type="GraphDecoder", logit_adjust_tau=0.0, nms_iou=0.65),
)
