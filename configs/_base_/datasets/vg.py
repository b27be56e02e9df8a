# Visual Genome, VG150: 150 entity classes and 50 predicates.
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
        filters=dict(drop_empty_boxes=True, drop_unrelated_images=True),
    ),
)
val_dataloader = dict(
    batch_size=1,
    num_workers=2,
    persistent_workers=True,
    sampler=dict(type="SeededSampler", shuffle=False, round_up=False),
    dataset=dict(
        type="SceneGraphDataset",
        data_root=data_root,
        split="val",
        pipeline=test_pipeline,
        test_mode=True,
        filters=dict(drop_unrelated_images=True),
    ),
)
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
        filters=dict(drop_unrelated_images=True),
    ),
)

val_evaluator = dict(type="SceneGraphMetric", protocol="vg")
test_evaluator = dict(type="SceneGraphMetric", protocol="vg")
