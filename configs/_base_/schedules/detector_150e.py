# A detector's own stage, from an ImageNet backbone, on three GPUs with six images each.
_base_ = "sgtr.py"

train_cfg = dict(_delete_=True, type="ResumableTrainLoop", max_epochs=150, val_interval=10)
optim_wrapper = dict(
    optimizer=dict(lr=1e-4),
    paramwise_cfg=dict(custom_keys={"detector.backbone": dict(lr_mult=0.1)}),
)
param_scheduler = [dict(type="MultiStepLR", milestones=[100])]
auto_scale_lr = dict(base_batch_size=18)
