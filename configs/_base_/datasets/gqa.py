# GQA with its full vocabulary, as SGTR uses it. This is not GQA-200.
_base_ = "benchmark.py"

data_root = "data/gqa"
filters = dict(
    drop_empty_boxes=True,
    drop_negative_boxes=True,
    drop_predicates=["to the left of", "to the right of"],
    drop_unrelated_images=True,
)

# SGTR's sizes: a shorter side of 480 to 600, and a longer one of at most 1000.
scales = [(side, 1000) for side in range(480, 601, 24)]
train_pipeline = [
    dict(type="LoadPicture"),
    dict(type="LoadSceneGraph"),
    dict(type="SceneGraphFlip", prob=0.5),
    dict(type="RandomChoiceResize", scales=scales, keep_ratio=True),
    dict(type="PackSceneGraph"),
]
test_pipeline = [
    dict(type="LoadPicture"),
    dict(type="LoadSceneGraph"),
    dict(type="Resize", scale=(1000, 600), keep_ratio=True),
    dict(type="PackSceneGraph"),
]

train_dataloader = dict(dataset=dict(data_root=data_root, pipeline=train_pipeline, filters=filters))
val_dataloader = dict(dataset=dict(data_root=data_root, pipeline=test_pipeline, filters=filters))
test_dataloader = dict(dataset=dict(data_root=data_root, pipeline=test_pipeline, filters=filters))
