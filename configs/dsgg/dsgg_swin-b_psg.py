# DSGG on PSG with Swin-B, from the Mask2Former whose backbone began on ImageNet-21k.
_base_ = "dsgg_r50_psg.py"

model = dict(
    pretrained=dict(
        checkpoint="https://download.openmmlab.com/mmdetection/v3.0/mask2former/"
        "mask2former_swin-b-p4-w12-384-in21k_8xb2-lsj-50e_coco-panoptic/"
        "mask2former_swin-b-p4-w12-384-in21k_8xb2-lsj-50e_coco-panoptic"
        "_20220329_230021-05ec7315.pth"
    ),
    detector=dict(
        backbone=dict(
            _delete_=True,
            type="SwinTransformer",
            pretrain_img_size=384,
            embed_dims=128,
            depths=[2, 2, 18, 2],
            num_heads=[4, 8, 16, 32],
            window_size=12,
            drop_path_rate=0.3,
        ),
        panoptic_head=dict(in_channels=[128, 256, 512, 1024]),
    ),
)
