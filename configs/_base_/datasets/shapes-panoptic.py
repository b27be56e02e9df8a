# The built-in scenes with masks, in front of a sky and a ground.
_base_ = "shapes.py"

pipeline = [
    dict(type="LoadPicture"),
    dict(type="LoadSceneGraph", with_mask=True),
    dict(type="Resize", scale=(96, 96), keep_ratio=True, interpolation="area"),
    dict(type="PackSceneGraph"),
]

train_dataloader = dict(dataset=dict(stuff=True, pipeline=pipeline))
val_dataloader = dict(dataset=dict(stuff=True, pipeline=pipeline))
test_dataloader = dict(dataset=dict(stuff=True, pipeline=pipeline))
val_evaluator = dict(protocol=["psg", "psg-strict"], panoptic_quality=True)
test_evaluator = val_evaluator
