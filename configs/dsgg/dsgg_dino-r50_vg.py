# DSGG's head on DINO, with that detector's own schedule. NOT TRAINED AT FULL SCALE.
_base_ = [
    "../_base_/models/dino_r50.py",
    "../_base_/datasets/vg.py",
    "../_base_/default_runtime.py",
]

model = dict(
    num_classes=150,
    num_predicates=50,
    detector=dict(num_queries=100),
    relation_head=dict(
        type="DSGGHead",
        relation_filter=dict(type="RelationFilter"),
        assigner=dict(type="AnchoredAssigner"),
        loss_relation=dict(type="DenseFocalLoss"),
    ),
    decoder=dict(type="GraphDecoder", logit_adjust_tau=0.15),
)

train_dataloader = dict(batch_size=2)
train_cfg = dict(type="ResumableTrainLoop", max_epochs=12, val_interval=2)
val_cfg = dict(type="ValLoop")
test_cfg = dict(type="TestLoop")

optim_wrapper = dict(
    type="OptimWrapper",
    constructor="GroupedConstructor",
    optimizer=dict(type="AdamW", lr=1e-4, weight_decay=1e-4, fused=True),
    clip_grad=dict(max_norm=0.1),
    paramwise_cfg=dict(custom_keys={"detector.backbone": dict(lr_mult=0.1)}),
)
param_scheduler = [dict(type="MultiStepLR", milestones=[11], gamma=0.1)]
auto_scale_lr = dict(enable=False, base_batch_size=16)
