# DETR on an ImageNet ResNet-101, with no relations: the first stage of SGTR and SGTR+.
_base_ = "detr_r101.py"

model = dict(
    pretrained=dict(repo="timm/resnet101.tv_in1k"),
    relation_head=dict(type="NoRelations"),
    decoder=dict(type="GraphDecoder"),
)
