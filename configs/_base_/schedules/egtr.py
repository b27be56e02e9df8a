# EGTR's second stage, with 64 images an update: 50 epochs, then 25 at a tenth of the rate. The new
# head learns a hundred times as fast as the trained detector.
_base_ = "egtr_detector.py"

train_cfg = dict(max_epochs=75, val_interval=1)
optim_wrapper = dict(
    optimizer=dict(lr=2e-6), paramwise_cfg=dict(custom_keys={"relation_head": dict(lr_mult=100)})
)
param_scheduler = [dict(type="MultiStepLR", milestones=[50])]
auto_scale_lr = dict(base_batch_size=64)
