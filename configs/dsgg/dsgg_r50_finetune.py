# DSGG for a few hundred labelled images and no GPU: mmsgg train dsgg_r50_finetune --data DIR
_base_ = [
    "../_base_/models/detr_r50_coco-frozen.py",
    "../_base_/datasets/own.py",
    "../_base_/schedules/short.py",
    "../_base_/default_runtime.py",
]

model = dict(
    # VRD's sizes. Training takes the real ones from the data.
    num_classes=100,
    num_predicates=70,
    relation_head=dict(
        type="DSGGHead",
        hidden_dims=128,
        relation_filter=dict(type="RelationFilter"),
        assigner=dict(type="AnchoredAssigner"),
        loss_relation=dict(type="DenseFocalLoss", loss_weight=1.0),
        pair_inputs=[dict(type="BoxGeometry")],
    ),
    decoder=dict(type="GraphDecoder", logit_adjust_tau=0.0, entity_power=0.5),
)

train_cfg = dict(max_epochs=10, val_interval=5)
optim_wrapper = dict(
    type="Bf16OptimWrapper",
    optimizer=dict(lr=1e-4),
    paramwise_cfg=dict(
        custom_keys={
            "relation_head": dict(lr_mult=10),
            "detector.bbox_head.fc_cls": dict(lr_mult=10),
        }
    ),
)
