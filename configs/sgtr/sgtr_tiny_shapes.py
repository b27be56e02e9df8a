# SGTR on the built-in scenes, from nothing, in a few minutes on a CPU.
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
        type="SGTRHead",
        num_queries=32,
        num_encoder_layers=0,
        num_decoder_layers=2,
        layer_cfg=dict(num_heads=4, feedforward_dims=128, dropout=0.0),
        queries=dict(type="EntityAwareQueries"),
        decoder_layer=dict(type="StructuralLayer", indicator=dict(type="EntityLookup")),
        neck=dict(type="RuleAssembler"),
        assigner=dict(
            type="TripletAssigner",
            top_k=0,
            match_costs=[
                dict(type="PredicateCost", weight=1.0),
                dict(type="CentreCost", weight=0.6),
                dict(type="EndClassCost", weight=0.5),
                dict(type="EndL1Cost", weight=0.6),
                dict(type="EndGIoUCost", weight=1.0),
            ],
        ),
        loss_predicate=dict(type="PredicateFocalLoss", loss_weight=3.6),
        loss_ends=dict(type="TripletEndLoss"),
    ),
    decoder=dict(type="GraphDecoder"),
)

train_cfg = dict(max_epochs=3, val_interval=3)
