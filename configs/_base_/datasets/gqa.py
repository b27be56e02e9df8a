# GQA with its full vocabulary, as SGTR uses it. This is not GQA-200.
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
        filters=filters,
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
        filters=filters,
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
        filters=filters,
    ),
)

val_evaluator = dict(type="SceneGraphMetric", protocol="vg")
test_evaluator = dict(type="SceneGraphMetric", protocol="vg")
