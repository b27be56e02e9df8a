# DSGG's head on Deformable DETR with box refinement and two stages. NOT TRAINED AT FULL SCALE.
_base_ = "dsgg_dino-r50_vg.py"

# DINO's layers, without its denoising queries.
_detector = {key: value for key, value in _base_.model.detector.items() if key != "dn_cfg"}
_detector["bbox_head"].update(type="DeformableDETRHead")
model = dict(
    adapter=dict(type="DeformableDETRAdapter"),
    detector=dict(_detector, _delete_=True, type="DeformableDETR"),
)
train_cfg = dict(max_epochs=50)
param_scheduler = [dict(type="MultiStepLR", milestones=[40], gamma=0.1)]
del _detector
