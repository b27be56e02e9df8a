# Table 11: DisAlign. Train sgtr_r101_vg first. The paper gives no schedule for retraining.
_base_ = "../sgtr_r101_vg.py"

model = dict(
    pretrained=dict(path="work_dirs/sgtr_r101_vg/model.safetensors"),
    retraining=dict(type="DisAlign"),
)
train_cfg = dict(max_iters=10_000)
optim_wrapper = dict(optimizer=dict(lr=1e-3))
param_scheduler = [dict(type="CosineAnnealingLR", by_epoch=False)]
