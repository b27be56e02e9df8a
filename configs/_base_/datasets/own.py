# Any data set, named with --data. Each picture has only two versions, itself and its mirror
# image, so that a frozen encoder's output can be kept.
_resize = dict(type="Resize", scale=(900, 576), keep_ratio=True)
train_pipeline = [
    dict(type="LoadPicture"),
    dict(type="LoadSceneGraph"),
    _resize,
    dict(type="SceneGraphFlip", prob=0.5),
    dict(type="PackSceneGraph"),
]
test_pipeline = [
    dict(type="LoadPicture"),
    dict(type="LoadSceneGraph"),
    _resize,
    dict(type="PackSceneGraph"),
]
_data = dict(type="SceneGraphDataset", data_root="data/own")

train_dataloader = dict(
    batch_size=4,
    sampler=dict(type="SeededSampler", shuffle=True),
    dataset=dict(**_data, split="train", pipeline=train_pipeline),
)
val_dataloader = dict(
    batch_size=1,
    sampler=dict(type="DefaultSampler", shuffle=False, round_up=False),
    dataset=dict(**_data, split="val", test_mode=True, pipeline=test_pipeline),
)
test_dataloader = dict(
    batch_size=1,
    sampler=dict(type="DefaultSampler", shuffle=False, round_up=False),
    dataset=dict(**_data, split="test", test_mode=True, pipeline=test_pipeline),
)
val_evaluator = dict(type="SceneGraphMetric", protocol="vg")
test_evaluator = dict(type="SceneGraphMetric", protocol="vg")
del _resize, _data
