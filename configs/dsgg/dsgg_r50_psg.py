# DSGG on PSG, as in the paper: 12 epochs from a COCO Mask2Former, on four GPUs with one image
# each. PSG has no validation split, so the last weights are scored once, on the test split.
_base_ = [
    "../_base_/models/mask2former_r50.py",
    "../_base_/datasets/psg.py",
    "../_base_/default_runtime.py",
]

model = dict(
    num_classes=133,
    num_predicates=56,
    # The paper's mask losses. The matching costs stay those that the checkpoint was trained with.
    detector=dict(
        panoptic_head=dict(
            loss_cls=dict(loss_weight=1.0),
            loss_mask=dict(type="FocalLoss", alpha=0.25, gamma=2.0, loss_weight=1.0),
            loss_dice=dict(loss_weight=1.0),
        )
    ),
    relation_head=dict(
        type="DSGGHead",
        hidden_dims=256,
        relation_filter=dict(type="RelationFilter"),
        assigner=dict(type="AnchoredAssigner", weight=1.0),
        loss_relation=dict(type="DenseFocalLoss", alpha=0.25, gamma=2.0, loss_weight=1.0),
    ),
    decoder=dict(type="GraphDecoder", rescoring=True, logit_adjust_tau=0.15, nms_iou=0.5),
)

train_dataloader = dict(batch_size=1)
train_cfg = dict(type="ResumableTrainLoop", max_epochs=12)
test_cfg = dict(type="TestLoop")

optim_wrapper = dict(
    type="OptimWrapper",
    constructor="GroupedConstructor",
    optimizer=dict(type="AdamW", lr=1e-4, weight_decay=1e-4, fused=True),
    clip_grad=dict(max_norm=0.01),
    paramwise_cfg=dict(custom_keys={"detector.backbone": dict(lr_mult=0.1)}),
)
param_scheduler = [dict(type="MultiStepLR", milestones=[10], gamma=0.1)]
auto_scale_lr = dict(enable=False, base_batch_size=4)
