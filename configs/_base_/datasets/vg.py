# Visual Genome, VG150: 150 entity classes and 50 predicates.
_base_ = "benchmark.py"

data_root = "data/vg"

# DETR's augmentation: a flip, then a resize, which half of the time follows a crop.
scales = [(side, 1333) for side in range(480, 801, 32)]
resize = dict(type="RandomChoiceResize", scales=scales, keep_ratio=True)
crop = [
    dict(
        type="RandomChoiceResize", scales=[(400, 4200), (500, 4200), (600, 4200)], keep_ratio=True
    ),
    dict(type="SceneGraphCrop", crop_type="absolute_range", crop_size=(384, 600)),
]
train_pipeline = [
    dict(type="LoadPicture"),
    dict(type="LoadSceneGraph"),
    dict(type="SceneGraphFlip", prob=0.5),
    dict(type="RandomChoice", transforms=[[resize], [*crop, resize]]),
    dict(type="PackSceneGraph"),
]
test_pipeline = [
    dict(type="LoadPicture"),
    dict(type="LoadSceneGraph"),
    dict(type="Resize", scale=(1333, 800), keep_ratio=True),
    dict(type="PackSceneGraph"),
]

train_dataloader = dict(
    dataset=dict(data_root=data_root, pipeline=train_pipeline, filters=dict(drop_empty_boxes=True))
)
val_dataloader = dict(dataset=dict(data_root=data_root, pipeline=test_pipeline))
test_dataloader = dict(dataset=dict(data_root=data_root, pipeline=test_pipeline))
