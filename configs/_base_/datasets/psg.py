# PSG: 80 thing classes, 53 stuff classes and 56 predicates. It has no validation split.
_base_ = "benchmark.py"

data_root = "data/psg"

# DETR's augmentation: a flip, then a resize, which half of the time follows a crop.
scales = [(side, 1333) for side in range(480, 801, 32)]
resize = dict(type="RandomChoiceResize", scales=scales, keep_ratio=True)
crop = [
    dict(
        type="RandomChoiceResize", scales=[(400, 4200), (500, 4200), (600, 4200)], keep_ratio=True
    ),
    dict(
        type="SceneGraphCrop", crop_type="absolute_range", crop_size=(384, 600), recompute_bbox=True
    ),
]
train_pipeline = [
    dict(type="LoadPicture"),
    dict(type="LoadSceneGraph", with_mask=True),
    dict(type="SceneGraphFlip", prob=0.5),
    dict(type="RandomChoice", transforms=[[resize], [*crop, resize]]),
    dict(type="PackSceneGraph"),
]
test_pipeline = [
    dict(type="LoadPicture"),
    # Scores use the record's own masks, so none is decoded here.
    dict(type="LoadSceneGraph"),
    dict(type="Resize", scale=(1333, 800), keep_ratio=True),
    dict(type="PackSceneGraph"),
]

train_dataloader = dict(dataset=dict(data_root=data_root, pipeline=train_pipeline))
val_dataloader = val_evaluator = None
# Repeated triplets stay: `psg` counts them once, but `psg-strict` counts each.
test_dataloader = dict(dataset=dict(data_root=data_root, pipeline=test_pipeline))
test_evaluator = dict(protocol=["psg", "psg-strict"], panoptic_quality=True)
