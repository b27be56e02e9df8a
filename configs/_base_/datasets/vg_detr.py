# Visual Genome as RelTR and EGTR see it: DETR's augmentation without its crop, and its own resize.
_base_ = "vg.py"

train_pipeline, test_pipeline = _base_.train_pipeline, _base_.test_pipeline
train_pipeline[3] = _base_.resize
test_pipeline[2] = dict(type="DETRResize", scale=(1333, 800))

train_dataloader = dict(dataset=dict(pipeline=train_pipeline))
val_dataloader = dict(dataset=dict(pipeline=test_pipeline))
test_dataloader = dict(dataset=dict(pipeline=test_pipeline))
