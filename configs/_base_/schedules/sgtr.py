# SGTR's joint stage on Visual Genome, on four GPUs with six images each.
train_cfg = dict(type="ResumableTrainLoop", max_iters=150_000, val_interval=1)
val_cfg = dict(type="ValLoop")
test_cfg = dict(type="TestLoop")

optim_wrapper = dict(
    type="OptimWrapper",
    constructor="GroupedConstructor",
    optimizer=dict(type="AdamW", lr=8e-5, weight_decay=1e-4, fused=True),
    clip_grad=dict(max_norm=0.1),
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, by_epoch=False, end=100),
    dict(type="MultiStepLR", milestones=[90_000, 130_000], by_epoch=False),
]
auto_scale_lr = dict(enable=False, base_batch_size=24)
