# RelTR's head on the tiny DN-DETR. It learns the built-in scenes from nothing, on a CPU.
_base_ = [
    "../_base_/models/dn-detr_tiny.py",
    "../_base_/datasets/shapes.py",
    "../_base_/schedules/short.py",
    "../_base_/default_runtime.py",
]

model = dict(
    num_classes=6,
    num_predicates=9,
    relation_head=dict(
        type="RelTRHead",
        num_queries=32,
        num_layers=2,
        layer_cfg=dict(num_heads=4, feedforward_channels=128, dropout=0.0),
        map_cfg=dict(size=8, channels=(8, 8), dims=(64, 32)),
        loss_triplets=dict(
            type="TripletSetLoss",
            end_costs=_base_.model.detector.train_cfg.assigner.match_costs,
            predicate_cost=dict(type="FocalLossCost", weight=0.5),
            class_weight=2.0,
            predicate_weight=2.0,
        ),
    ),
    decoder=dict(type="GraphDecoder"),
)
