# DSGG on PSG with Swin-L. The checkpoint has 200 queries and DSGG has 100, so training keeps the
# 100 that best match the data; num_queries=200 keeps them all.
_base_ = "dsgg_swin-b_psg.py"

model = dict(
    pretrained=dict(
        checkpoint="https://download.openmmlab.com/mmdetection/v3.0/mask2former/"
        "mask2former_swin-l-p4-w12-384-in21k_16xb1-lsj-100e_coco-panoptic/"
        "mask2former_swin-l-p4-w12-384-in21k_16xb1-lsj-100e_coco-panoptic"
        "_20220407_104949-82f8d28d.pth"
    ),
    detector=dict(
        backbone=dict(embed_dims=192, num_heads=[6, 12, 24, 48]),
        panoptic_head=dict(in_channels=[192, 384, 768, 1536], num_queries=100),
    ),
)
