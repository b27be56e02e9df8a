# Open Images V6: 601 entity classes and 30 predicates.
data_root = "data/oiv6"

# SGTR's sizes: a shorter side of 480 to 720, and a longer one of at most 1000.
scales = [(side, 1000) for side in range(480, 721, 24)]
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
    dict(type="Resize", scale=(1000, 720), keep_ratio=True),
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

val_evaluator = dict(type="SceneGraphMetric", protocol="oiv6")
test_evaluator = dict(type="SceneGraphMetric", protocol="oiv6")
