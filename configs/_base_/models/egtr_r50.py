# EGTR on Deformable DETR with a ResNet-50, as in the authors' code.
_base_ = "deformable-detr_r50.py"

model = dict(
    adapter=dict(type="EGTRAdapter", auxiliary_losses=False),
    relation_head=dict(
        type="EGTRHead",
        num_layers=6,
        use_frequency_bias=True,
        loss_relation=dict(
            type="SmoothedRelationLoss",
            smoothing=1e-14,
            negatives=80,
            unmatched_negatives=80,
            hardest_unmatched=True,
            relation_weight=15.0,
            connectivity_weight=30.0,
        ),
    ),
    decoder=dict(type="GraphDecoder", logit_adjust_tau=0.0, nms_iou=None, clip_boxes=False),
)
