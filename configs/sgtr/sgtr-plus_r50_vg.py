# SGTR+ on Visual Genome, with a ResNet-50. Train detr_r50_vg first.
_base_ = "sgtr-plus_r101_vg.py"

model = dict(
    pretrained=dict(path="work_dirs/detr_r50_vg/model.safetensors"),
    detector=dict(backbone=dict(depth=50)),
)
