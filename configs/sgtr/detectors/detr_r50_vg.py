# The first stage on Visual Genome, with a ResNet-50.
_base_ = "detr_r101_vg.py"

model = dict(pretrained=dict(repo="timm/resnet50.tv_in1k"), detector=dict(backbone=dict(depth=50)))
