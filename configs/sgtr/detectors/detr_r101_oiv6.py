# The first stage on Open Images V6: DETR alone.
_base_ = [
    "../../_base_/models/detr_r101_alone.py",
    "../../_base_/datasets/oiv6.py",
    "../../_base_/schedules/detector_150e.py",
    "../../_base_/default_runtime.py",
]

model = dict(num_classes=601, num_predicates=30)
# Unlike the second stage, it has a shorter side of at most 600, and four GPUs with three images.
_train, _test = _base_.train_pipeline, _base_.test_pipeline
_train[3].scales = [(side, 1000) for side in range(480, 601, 24)]
_test[2].scale = (1000, 600)
train_dataloader = dict(batch_size=3, dataset=dict(pipeline=_train))
val_dataloader = dict(dataset=dict(pipeline=_test))
test_dataloader = dict(dataset=dict(pipeline=_test))
auto_scale_lr = dict(base_batch_size=12)
del _train, _test
val_evaluator = dict(entity_ap=True)
test_evaluator = dict(entity_ap=True)
