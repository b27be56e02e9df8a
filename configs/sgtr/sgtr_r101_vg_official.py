# SGTR on Visual Genome, equal to the authors' code, for their released checkpoint:
# mmsgg convert sgtr_r101_vg_official CHECKPOINT --out model.safetensors
_base_ = ["sgtr_r101_vg.py", "../_base_/models/sgtr_official_changes.py"]

converter = dict(type="SGTRConverter", vocabulary="vg150")
model = dict(
    **_base_.pop("official_changes"),
    pretrained=dict(path="work_dirs/released/detr_r101_vg.safetensors"),
)

test_pipeline = _base_.test_pipeline
test_pipeline[2] = dict(type="ResizeShortestEdge", scale=600, max_size=1000, backend="pillow")
val_dataloader = dict(dataset=dict(pipeline=test_pipeline))
test_dataloader = dict(dataset=dict(pipeline=test_pipeline))
