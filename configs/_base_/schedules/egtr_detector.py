# EGTR's first stage, with 32 images an update: 150 epochs, then 50 at a tenth of the rate.
train_cfg = dict(type="ResumableTrainLoop", max_epochs=200, val_interval=5)
val_cfg = dict(type="ValLoop")
test_cfg = dict(type="TestLoop")

optim_wrapper = dict(
    type="OptimWrapper",
    constructor="GroupedConstructor",
    optimizer=dict(type="AdamW", lr=1e-4, weight_decay=1e-4, fused=True),
    clip_grad=dict(max_norm=0.1),
    paramwise_cfg=dict(
        custom_keys={
            "detector.backbone": dict(lr_mult=0.1),
            "reference_points_fc": dict(lr_mult=0.1),
            "sampling_offsets": dict(lr_mult=0.1),
        }
    ),
)
param_scheduler = [dict(type="MultiStepLR", milestones=[150])]
auto_scale_lr = dict(enable=False, base_batch_size=32)
