# For runs of minutes: a short warm-up, then a cosine decay over however many epochs are set.
train_cfg = dict(type="ResumableTrainLoop", max_epochs=6, val_interval=2)
val_cfg = dict(type="ValLoop")
test_cfg = dict(type="TestLoop")

optim_wrapper = dict(
    type="OptimWrapper",
    constructor="GroupedConstructor",
    optimizer=dict(type="AdamW", lr=2e-3, weight_decay=1e-4, fused=True),
    clip_grad=dict(max_norm=0.1),
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.05, by_epoch=False, end=50),
    dict(type="CosineAnnealingLR", eta_min_ratio=0.02, by_epoch=False),
]
