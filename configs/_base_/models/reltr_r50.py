# RelTR on an ImageNet ResNet-50, as in the authors' code.
_base_ = "detr_r50.py"

_attention, _ffn = dict(attn_drop=0.1), dict(ffn_drop=0.1, dropout_layer=None)
_costs = [
    dict(type="FocalLossCost", weight=1.0, eps=1e-8),
    dict(type="BBoxL1Cost", weight=5.0, box_format="xywh"),
    dict(type="IoUCost", iou_mode="giou", weight=2.0),
]

model = dict(
    adapter=dict(type="RelTRAdapter", num_triplets=200),
    detector=dict(
        type="RelTRDetector",
        encoder=dict(layer_cfg=dict(self_attn_cfg=_attention, ffn_cfg=_ffn)),
        decoder=dict(
            layer_cfg=dict(self_attn_cfg=_attention, cross_attn_cfg=_attention, ffn_cfg=_ffn)
        ),
        train_cfg=dict(assigner=dict(match_costs=_costs)),
    ),
    relation_head=dict(
        type="RelTRHead",
        num_queries=200,
        num_layers=6,
        layer_cfg=dict(num_heads=8, feedforward_channels=2048, dropout=0.1),
        predicates_per_query=1,
        spare_classes=1,
        loss_triplets=dict(
            type="TripletSetLoss",
            end_costs=_costs,
            predicate_cost=dict(type="FocalLossCost", weight=0.5, eps=1e-8),
            iou_threshold=0.7,
        ),
    ),
    decoder=dict(type="GraphDecoder", nms_iou=None, clip_boxes=False),
)
del _attention, _ffn, _costs
