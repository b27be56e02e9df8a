# Mask2Former's own losses and weights, in place of the paper's focal mask loss.
_base_ = "../dsgg_r50_psg.py"

model = dict(
    detector=dict(
        panoptic_head=dict(
            loss_cls=dict(loss_weight=2.0),
            loss_mask=dict(
                _delete_=True, type="CrossEntropyLoss", use_sigmoid=True, loss_weight=5.0
            ),
            loss_dice=dict(loss_weight=5.0),
        )
    )
)
