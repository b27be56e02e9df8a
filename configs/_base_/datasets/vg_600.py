# Visual Genome at SGTR's sizes: a shorter side of 480 to 600, and a longer one of at most 1000.
_base_ = "vg.py"

scales = [(side, 1000) for side in range(480, 601, 24)]
train_pipeline = [
    *_base_.train_pipeline[:3],
    dict(type="RandomChoiceResize", scales=scales, keep_ratio=True),
    dict(type="PackSceneGraph"),
]
test_pipeline = _base_.test_pipeline
test_pipeline[2].scale = (1000, 600)

train_dataloader = dict(dataset=dict(pipeline=train_pipeline))
val_dataloader = dict(dataset=dict(pipeline=test_pipeline))
test_dataloader = dict(dataset=dict(pipeline=test_pipeline))
