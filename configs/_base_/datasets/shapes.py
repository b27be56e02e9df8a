# The built-in scenes, generated on first use.
pipeline = [
    dict(type="LoadPicture"),
    dict(type="LoadSceneGraph"),
    dict(type="Resize", scale=(64, 64), keep_ratio=True, interpolation="area"),
    dict(type="PackSceneGraph"),
]

train_dataloader = dict(
    batch_size=16,
    sampler=dict(type="SeededSampler", shuffle=True),
    dataset=dict(type="ScenesDataset", split="train", pipeline=pipeline),
)
val_dataloader = dict(
    batch_size=16,
    sampler=dict(type="DefaultSampler", shuffle=False, round_up=False),
    dataset=dict(type="ScenesDataset", split="val", test_mode=True, pipeline=pipeline),
)
test_dataloader = dict(
    batch_size=16,
    sampler=dict(type="DefaultSampler", shuffle=False, round_up=False),
    dataset=dict(type="ScenesDataset", split="test", test_mode=True, pipeline=pipeline),
)
val_evaluator = dict(type="SceneGraphMetric", protocol="vg")
test_evaluator = dict(type="SceneGraphMetric", protocol="vg")
