# The first stage on GQA: DETR alone.
_base_ = [
    "../../_base_/models/detr_r101_alone.py",
    "../../_base_/datasets/gqa.py",
    "../../_base_/schedules/detector_150e.py",
    "../../_base_/default_runtime.py",
]

model = dict(num_classes=1703, num_predicates=311)
train_dataloader = dict(batch_size=6)
val_evaluator = dict(entity_ap=True)
test_evaluator = dict(entity_ap=True)
