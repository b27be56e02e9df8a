# DSGG on Visual Genome, as in the paper: 60 epochs from an ImageNet backbone, on four GPUs with
# four images each. It is also the last row of the paper's Table 3.
_base_ = [
    "../_base_/models/dn-detr_r50.py",
    "../_base_/datasets/vg.py",
    "../_base_/default_runtime.py",
]

model = dict(
    num_classes=150,
    num_predicates=50,
    relation_head=dict(
        type="DSGGHead",
        hidden_dims=256,
        relation_filter=dict(type="RelationFilter"),
        assigner=dict(type="AnchoredAssigner", weight=1.0),
        loss_relation=dict(type="DenseFocalLoss", alpha=0.25, gamma=2.0, loss_weight=1.0),
    ),
    decoder=dict(type="GraphDecoder", rescoring=True, logit_adjust_tau=0.15, nms_iou=0.5),
)

train_dataloader = dict(batch_size=4)
train_cfg = dict(type="ResumableTrainLoop", max_epochs=60, val_interval=5)
val_cfg = dict(type="ValLoop")
test_cfg = dict(type="TestLoop")

optim_wrapper = dict(
    type="OptimWrapper",
    constructor="GroupedConstructor",
    optimizer=dict(type="AdamW", lr=1e-4, weight_decay=1e-4, fused=True),
    clip_grad=dict(max_norm=0.1),
    paramwise_cfg=dict(custom_keys={"detector.backbone": dict(lr_mult=0.1)}),
)
param_scheduler = [dict(type="MultiStepLR", milestones=[50], gamma=0.1)]
auto_scale_lr = dict(enable=False, base_batch_size=16)
