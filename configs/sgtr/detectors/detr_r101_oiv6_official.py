# The first stage on Open Images V6 that SGTR's authors released, for `mmsgg convert`.
_base_ = "detr_r101_oiv6.py"

converter = dict(type="SGTRDetectorConverter", vocabulary="oiv6")
model = dict(
    pretrained=dict(
        _delete_=True, type="EarlierStage", path="work_dirs/released/detr_r101_oiv6.safetensors"
    ),
    detector=dict(backbone=dict(style="caffe")),
)

test_pipeline = _base_.test_pipeline
test_pipeline[2] = dict(type="ResizeShortestEdge", scale=600, max_size=1000, backend="pillow")
val_dataloader = dict(dataset=dict(pipeline=test_pipeline))
test_dataloader = dict(dataset=dict(pipeline=test_pipeline))
