# Panoptic DSGG on the built-in scenes, from nothing, in a few minutes on a CPU.
_base_ = [
    "../_base_/models/mask2former_tiny.py",
    "../_base_/datasets/shapes-panoptic.py",
    "../_base_/schedules/short.py",
    "../_base_/default_runtime.py",
]

model = dict(
    num_classes=8,
    num_predicates=10,
    relation_head=dict(
        type="DSGGHead",
        hidden_dims=64,
        relation_filter=dict(type="RelationFilter"),
        assigner=dict(type="AnchoredAssigner"),
        loss_relation=dict(type="DenseFocalLoss", loss_weight=4.0),
        pair_inputs=[dict(type="BoxGeometry")],
    ),
    decoder=dict(type="GraphDecoder"),
)
