# PSG: 80 thing classes, 53 stuff classes and 56 predicates. It has no validation split.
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

train_dataloader = dict(
    batch_size=2,
    num_workers=2,
    persistent_workers=True,
    sampler=dict(type="SeededSampler", shuffle=True),
    dataset=dict(
        type="SceneGraphDataset",
        data_root=data_root,
        split="train",
        pipeline=train_pipeline,
        one_predicate_per_pair=False,
        filters=dict(drop_unrelated_images=True),
    ),
)
val_dataloader = None
test_dataloader = dict(
    batch_size=1,
    num_workers=2,
    persistent_workers=True,
    sampler=dict(type="SeededSampler", shuffle=False, round_up=False),
    dataset=dict(
        type="SceneGraphDataset",
        data_root=data_root,
        split="test",
        pipeline=test_pipeline,
        test_mode=True,
        filters=dict(drop_repeated_triplets=True, drop_unrelated_images=True),
    ),
)

val_evaluator = None
test_evaluator = dict(
    type="SceneGraphMetric", protocol=["psg", "psg-strict"], panoptic_quality=True
)
