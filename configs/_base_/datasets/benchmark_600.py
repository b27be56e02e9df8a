# A benchmark's loaders with SGTR's pipelines.
_base_ = "benchmark.py"

# A shorter side of 480 to 600, and a longer one of at most 1000.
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

train_dataloader = dict(dataset=dict(pipeline=train_pipeline))
val_dataloader = dict(dataset=dict(pipeline=test_pipeline))
test_dataloader = dict(dataset=dict(pipeline=test_pipeline))
